from .comparison import kfold as kfold
from .prediction import predict as predict
from .saving import without_data as without_data
from .selection import Selection as Selection
from .selection import select as select
from .table import summary as summary
