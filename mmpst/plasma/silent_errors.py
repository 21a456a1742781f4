"""A silent error: a frame that is `good`, yet wrong by more than a tolerance and three sigmas."""

import numpy as np

_TOLERANCES = (0.03, 0.03, 0.03, 0.12, 0.15, 0.15)
_SIGMA_COUNT = 3


def compute_error_bounds(sigmas: np.ndarray) -> np.ndarray:
    """For (..., 6) sigmas of the shape parameters, the errors that a good frame must not exceed."""
    return np.maximum(_TOLERANCES, _SIGMA_COUNT * sigmas)
