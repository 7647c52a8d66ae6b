from .block import shrinkage as shrinkage
from .model import build_model as build_model
from .sampling import sample as sample
from .step import GibbsStep as GibbsStep
