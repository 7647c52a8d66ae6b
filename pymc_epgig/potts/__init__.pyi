from .graph import PottsGraph as PottsGraph
from .model import Edge as Edge
from .model import PottsModel as PottsModel
from .path import PottsPath as PottsPath
from .path import potts_path as potts_path
