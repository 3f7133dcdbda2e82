"""Leastwise: a stateless REST service for linear models."""

import os

__version__ = "1.0.0"

# numpy and scipy each bring a BLAS, and their thread pools fight: a 0.3 ms fit can take 47 ms.
# Blocks and requests run in parallel instead. This must be set before numpy is imported.
for _variable in ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
    os.environ.setdefault(_variable, "1")
