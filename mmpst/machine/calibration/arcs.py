"""The outlines that share six shape parameters, among which a fit chooses one for each frame.

The arc parameters are the logarithms of the upper and the lower tip's pointedness, each tip's
difference between its outboard and inboard arc, and the mean and difference of the two waists.
"""

import numpy as np

from mmpst.plasma.outline import build_outline

# Each row holds the fields of ProfilePriors. A round tip is near 0, and an X-point near 0.5.
ARC_PRIORS = [
    *[[0.15, 0.1, 0.2, -0.3, 0.8]] * 2,
    *[[0.0, 0.05, 0.08, -0.4, 0.4]] * 2,
    [0.0, 0.05, 0.12, -0.4, 0.4],
    [0.0, 0.02, 0.04, -0.2, 0.2],
]
MEAN_ARC_PARAMETERS = np.array(ARC_PRIORS)[:, 0]
# Triangularity straightens the outboard arc of a D, and rounds the inboard one.
_ASYMMETRY_PER_TRIANGULARITY = 0.3


def build_arcs(shape: np.ndarray, parameters: np.ndarray = MEAN_ARC_PARAMETERS) -> np.ndarray:
    """The outline with the six values of `shape`, and these arc `parameters`."""
    tips, asymmetries, (waist, waist_difference) = parameters.reshape(3, 2)
    asymmetries = asymmetries + _ASYMMETRY_PER_TRIANGULARITY * shape[4:]
    pointedness = np.exp(tips.repeat(2) + asymmetries.repeat(2) * [1, -1, -1, 1])
    return build_outline(shape, pointedness, waist=waist + waist_difference * np.array([1, -1]))
