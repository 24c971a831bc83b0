"""Measurements, run from the checkout: `uv run --group benchmarks python -m benchmarks.NAME`."""

import os

# Every comparison is on one core. BLAS reads these when it is first imported.
for variable in "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS":
    os.environ[variable] = "1"
