from .checks import with_predictive as with_predictive
from .comparison import kfold as kfold
from .prediction import predict as predict
from .saving import without_data as without_data
from .selection import Selection as Selection
from .selection import select as select
from .sets import credible_sets as credible_sets
from .table import summary as summary
