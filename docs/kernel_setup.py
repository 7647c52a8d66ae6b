"""What IPython runs before each guide, so that a page shows its results and nothing else."""

import logging
import math
import warnings

import pandas as pd
from IPython import get_ipython

from pymc_epgig._runtime import progress

# Warnings are errors only while a cell runs, as the kernel gives some when it starts and stops.
events = get_ipython().events
events.register("pre_run_cell", lambda cell: warnings.simplefilter("error"))
events.register("post_run_cell", lambda result: warnings.simplefilter("ignore"))

# Progress bars need a live kernel, and whether code compiles depends on the cache.
progress.PATIENCE = math.inf
logging.getLogger("pymc_epgig._runtime.jit").setLevel(logging.ERROR)
# PyMC narrates each run at the level INFO, unless logging is already set up.
logging.basicConfig(level=logging.WARNING)

# This many characters fit across a page.
pd.set_option("display.width", 92, "display.max_columns", None)
