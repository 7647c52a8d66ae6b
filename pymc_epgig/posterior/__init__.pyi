from .prediction import predict as predict
from .saving import without_data as without_data
from .table import summary as summary
