from .algorithm import MAPResult as MAPResult
from .algorithm import em_map as em_map
from .estimators import EPGIGClassifier as EPGIGClassifier
from .estimators import EPGIGRegressor as EPGIGRegressor
from .path import PathResult as PathResult
from .path import em_path as em_path
from .selection import Surface as Surface
