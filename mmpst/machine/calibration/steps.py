"""The linear algebra of one Gauss-Newton step."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, optimize

from mmpst.machine.calibration.light import ProfilePriors
from mmpst.machine.calibration.parameters import ParameterSpace

# Errors of the light model are common to all frames, so the data determine the camera this many
# times less precisely than their scatter suggests.
MODEL_ERROR_FACTOR = 3.0


@dataclass(frozen=True)
class NormalEquations:
    """For each frame, in the camera's parameters followed by the shared profile's."""

    hessians: np.ndarray
    gradients: np.ndarray
    prior_precision: np.ndarray


def _compute_gram_matrix(weighted_basis: np.ndarray) -> np.ndarray:
    """A small ridge keeps basis fields that the camera barely sees from growing without bound."""
    gram = (weighted_basis @ weighted_basis.T).astype(np.float64)
    diagonal = gram.diagonal()
    return gram + np.diag(1e-4 * diagonal + 1e-6 * diagonal.mean() + 1e-20)


def solve_nonnegative(basis: np.ndarray, target: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The non-negative amplitudes of the rows of `basis` that best fit `target`."""
    factor = linalg.cholesky(_compute_gram_matrix(basis * np.sqrt(weights)), check_finite=False)
    projected = linalg.solve_triangular(factor, basis @ (target * weights), 'T', check_finite=False)
    return optimize.nnls(factor, projected, maxiter=30 * len(basis))[0].astype(np.float32)


def project_out_basis(images: np.ndarray, basis: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The part of `images` that no combination of the rows of `basis` reproduces."""
    if len(basis) == 0:
        return images
    gram = _compute_gram_matrix(basis * np.sqrt(weights))
    amplitudes = np.linalg.solve(gram, basis @ (images * weights).T)
    return images - amplitudes.T.astype(np.float32) @ basis


def solve_step(
    hessians: np.ndarray,
    gradients: np.ndarray,
    space: ParameterSpace,
    values: np.ndarray,
    priors: ProfilePriors,
    profiles: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, NormalEquations]:
    """The steps of the camera's `values` and of all `profiles`, and the equations after them.

    `hessians` and `gradients` are each frame's, in the camera's parameters and then its profile's.
    A frame's profile is a shared profile plus a deviation, which a Schur complement eliminates.
    """
    count = len(values)
    shared = profiles.mean(axis=0)
    precision = 1 / priors.frame_sigma**2
    deviation_hessians = hessians[:, count:, count:] + np.diag(precision)
    deviation_gradients = gradients[:, count:] - precision * (profiles - shared)
    coupling = np.linalg.solve(deviation_hessians, hessians[:, count:])
    deviations = np.linalg.solve(deviation_hessians, deviation_gradients[..., None])[..., 0]
    reduced_hessians = hessians - hessians[:, :, count:] @ coupling
    reduced_gradients = gradients - np.einsum('fij,fj->fi', hessians[:, :, count:], deviations)
    prior_precision = (
        np.concatenate([space.prior_sigma / MODEL_ERROR_FACTOR, priors.shared_sigma]) ** -2.0
    )
    prior_offsets = np.concatenate([space.prior_mean - values, priors.mean - shared])
    # The constant keeps the system solvable for a camera that sees no plasma.
    hessian = reduced_hessians.sum(axis=0) + np.diag(prior_precision + 1e-6)
    gradient = reduced_gradients.sum(axis=0) + prior_precision * prior_offsets
    is_free = np.ones(len(gradient), bool)
    is_free[:count] = space.is_free
    # The second pass holds the parameters that the first one pushes against their bounds.
    for _ in range(2):
        step = np.zeros(len(gradient))
        step[is_free] = np.linalg.solve(hessian[np.ix_(is_free, is_free)], gradient[is_free])
        is_free[:count] &= values != np.where(step[:count] > 0, space.upper, space.lower)
    remainders = reduced_gradients - reduced_hessians @ step
    equations = NormalEquations(reduced_hessians, remainders, prior_precision + 1e-6)
    return step[:count], step[count:] + deviations - coupling @ step, equations
