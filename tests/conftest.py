import logging
import os

# Set before NumPy loads: the suite runs one worker per core.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")

from hypothesis import settings

# Whether the notice of compilation appears depends on the cache.
logging.getLogger("pymc_epgig").setLevel(logging.ERROR)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
