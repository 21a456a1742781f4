"""Error statistics on (frames, values) arrays, for any number of targets.

A NaN label means that one value is absent from that frame. Each statistic is computed per column
over the frames that have its label, and is NaN for a column with none.
"""

from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike

from mmpst.plasma.targets import TargetList

COVERAGE = 0.9
"""The nominal coverage of every reported prediction interval."""
_MIN_REFERENCE_ERROR = 1e-7


def compute_masked_mean(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The mean of each column over the rows where `mask` is true."""
    with np.errstate(invalid='ignore'):
        return np.where(mask, values, 0).sum(axis=0, dtype=np.float64) / mask.sum(axis=0)


def compute_mae(errors: np.ndarray) -> np.ndarray:
    """The mean absolute error of each column. NaN is skipped, and an infinite error gives NaN."""
    mae = compute_masked_mean(np.abs(errors), ~np.isnan(errors))
    return np.where(np.isinf(mae), np.nan, mae)


def compute_rms(differences: np.ndarray) -> np.ndarray:
    return np.sqrt(np.square(differences, dtype=np.float64).mean(axis=0))


def to_display_units(errors: np.ndarray, targets: TargetList) -> dict[str, float]:
    """Maps each display name, such as `R_cm`, to its error, given in SI units."""
    scaled = errors * targets.display_scale
    return dict(zip(targets.display_names, scaled.tolist(), strict=True))


def format_error(error: float, is_in_cm: bool) -> str:
    """A table cell: two decimals in cm, else three; empty for NaN."""
    return '' if np.isnan(error) else f'{error:.{2 if is_in_cm else 3}f}'


def format_errors(errors: np.ndarray, targets: TargetList) -> list[str]:
    """Table cells in display units, of errors in SI units."""
    return [
        format_error(error * scale, scale > 1)
        for error, scale in zip(errors, targets.display_scale, strict=True)
    ]


def compute_relative_error(
    errors: ArrayLike, reference: ArrayLike, targets: TargetList | None = None
) -> float:
    """The mean of `errors / reference`, skipping columns whose reference is zero or NaN.

    With `targets`, each target has the same weight whatever its size.
    """
    errors, reference = np.asarray(errors), np.asarray(reference)
    has_reference = reference > _MIN_REFERENCE_ERROR
    if not has_reference.any():
        return 0.0
    sizes = np.array([target.size for target in targets] if targets else [1] * len(errors))
    weights = np.repeat(1 / sizes, sizes)[has_reference]
    return float(np.average(errors[has_reference] / reference[has_reference], weights=weights))


def get_z_score(coverage: float = COVERAGE) -> float:
    """The half-width, in sigmas, of the central normal interval with this coverage."""
    return NormalDist().inv_cdf((1 + coverage) / 2)


def compute_coverage(
    errors: np.ndarray, sigmas: np.ndarray, nominal_coverage: float = COVERAGE
) -> np.ndarray:
    """The fraction of each column's errors inside the interval. NaN errors are skipped."""
    is_inside = np.abs(errors) <= get_z_score(nominal_coverage) * sigmas
    return compute_masked_mean(is_inside, ~np.isnan(errors))


def compute_top_decile_ratio(errors: np.ndarray, sigmas: np.ndarray) -> np.ndarray:
    """For each column, the MAE of the 10% of frames with the largest sigma over that of the rest.

    NaN errors are skipped. The ratio is NaN for a column with fewer than 10 errors.
    """
    ratios = np.full(errors.shape[1], np.nan)
    for column, (error, sigma) in enumerate(zip(errors.T, sigmas.T, strict=True)):
        is_present = ~np.isnan(error)
        ordered = np.abs(error[is_present])[np.argsort(sigma[is_present], kind='stable')]
        if len(ordered) >= 10:
            remainder, top_decile = np.split(ordered, [len(ordered) * 9 // 10])
            ratios[column] = top_decile.mean() / max(remainder.mean(), 1e-12)
    return ratios


def compute_shot_errors(
    errors: np.ndarray, shot_index: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The MAE and the label count, both (shots, values), in ascending order of `shot_index`."""
    masks = [shot_index == index for index in np.unique(shot_index)]
    shot_mae = [compute_mae(errors[mask]) for mask in masks]
    label_counts = [(~np.isnan(errors[mask])).sum(axis=0) for mask in masks]
    shape = (len(masks), errors.shape[1])
    return np.reshape(shot_mae, shape), np.reshape(label_counts, shape)


def bootstrap_mae(
    shot_mae: np.ndarray, label_counts: np.ndarray, resample_count: int = 2000
) -> np.ndarray:
    """The MAE of resampled test sets, as (resample_count, values).

    Whole shots are drawn, since the errors within a shot are correlated. The seed is fixed, so
    that the results of two models can be divided row by row. `label_counts` is (shots, values), or
    (shots,) if every frame has every label.
    """
    shot_count = len(shot_mae)
    label_counts = label_counts.reshape(shot_count, -1)
    probabilities = np.full(shot_count, 1 / shot_count)
    draws = np.random.default_rng(0).multinomial(shot_count, probabilities, resample_count)
    error_sums = np.where(label_counts > 0, shot_mae * label_counts, 0)
    with np.errstate(invalid='ignore'):
        return (draws @ error_sums) / (draws @ label_counts)


def compute_confidence_interval(samples: np.ndarray) -> np.ndarray:
    """The central 95% interval along axis 0, as (2, ...). NaN samples are skipped."""
    # nanquantile warns about a column of only NaN.
    is_empty = np.isnan(samples).all(axis=0)
    bounds = np.nanquantile(np.where(is_empty, 0, samples), [0.025, 0.975], axis=0)
    return np.where(is_empty, np.nan, bounds)
