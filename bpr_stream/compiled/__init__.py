"""What every numba kernel is built from: the decorators, vector lanes and random numbers."""
