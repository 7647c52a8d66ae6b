from .forest import plot_forest as plot_forest
from .loadings import plot_loadings as plot_loadings
from .potts import plot_potts_graph as plot_potts_graph
from .potts import plot_potts_path as plot_potts_path
