"""The parity checks of export: fp32 against torch, and each other precision against fp32."""

import math

import numpy as np

from mmpst.deploy.frames import sample_indices
from mmpst.deploy.preparation import PreparedModel
from mmpst.errors import InputError, summarize_exception
from mmpst.plasma.boundary_targets import BOUNDARY, TOPOLOGY
from mmpst.plasma.card import DataCard
from mmpst.plasma.targets import SHAPE_SLICE, TargetList
from mmpst.realtime.backends import Backend, BackendUnavailableError, load_backend
from mmpst.realtime.graph import IN_DISTRIBUTION_THRESHOLD, Graph
from mmpst.realtime.manifest import PrecisionRecord
from mmpst.report.metrics import compute_rms
from mmpst.report.scoring import Score, score_predictions

_MAX_ADDED_ERROR = 0.03
# Allowed on top of that, since a gap or the topology may have almost no error in fp32.
_MAX_ADDED_LENGTH_M, _MAX_ADDED_CLASS_ERROR = 2e-4, 0.005
_MAX_RECLASSIFIED_FRACTION = 0.02
_PARITY_FRAMES = 48
_SCORE_TOLERANCE, _PROBABILITY_TOLERANCE = 5e-3, 0.02
# Multiplies the deviation measured at export, to allow for rounding on other hardware.
_TOLERANCE_FACTOR = 1.6


class PrecisionCheckError(Exception):
    """A reduced precision is unusable. The message is the reason."""


def check_fp32(graph: Graph, prepared: PreparedModel) -> PrecisionRecord:
    """Raises InputError unless every CPU back end reproduces the outputs of torch."""
    rows = sample_indices(len(prepared.validation), _PARITY_FRAMES)
    frames, expected = prepared.validation.select_rows(rows), prepared.validation_outputs[rows]
    tolerance = _compute_fp32_tolerance(prepared.card)
    # A batch size that tracing froze is detected only at another batch size.
    for name, batch_size in (('onnxruntime', 1), ('onnxruntime', 3), ('openvino', 1)):
        try:
            outputs = load_backend(name, graph, batch_size).infer(frames.image, frames.exposure_ms)
        except Exception as error:  # Each library has its own exception types.
            cause = summarize_exception(error)
        else:
            deviation = (np.abs(outputs - expected) / tolerance).max()
            if deviation <= 1:
                continue
            cause = f'it differs from torch by {deviation:.2g} times the tolerance'
        raise InputError(
            f'{prepared.checkpoint_path}: its graph fails on {name} at batch size {batch_size} '
            f'({cause}); make the backbone traceable, with no Python value taken from '
            "a tensor's data or batch size."
        )
    return _build_record(prepared.validation_outputs, tolerance, prepared)


def check_precision(graph: Graph, prepared: PreparedModel) -> PrecisionRecord:
    """Raises PrecisionCheckError if a reduced-precision graph is measurably worse than fp32."""
    try:
        backend = _load_measurement_backend(graph)
    except (BackendUnavailableError, RuntimeError, NotImplementedError) as error:
        raise PrecisionCheckError(
            f'it cannot be measured here: {summarize_exception(error)}'
        ) from None
    frames, expected, layout = prepared.validation, prepared.validation_outputs, prepared.layout
    outputs = backend.infer(frames.image, frames.exposure_ms)
    black_and_white = np.stack([np.full(graph.input_shape, level, np.float32) for level in (0, 1)])
    extreme_outputs = backend.infer(black_and_white, frames.exposure_ms[[0, -1]])
    if not (np.isfinite(outputs).all() and np.isfinite(extreme_outputs).all()):
        raise PrecisionCheckError('it gives values that are not finite')

    _check_added_error(outputs, prepared)

    is_accepted, was_accepted = (
        array[:, layout.score_index] >= IN_DISTRIBUTION_THRESHOLD for array in (outputs, expected)
    )
    if (fraction := np.mean(is_accepted != was_accepted)) > _MAX_RECLASSIFIED_FRACTION:
        raise PrecisionCheckError(f'it changes the unfamiliar flag of {fraction:.1%} of frames')

    differences = outputs - expected
    rms = np.maximum(compute_rms(differences), compute_rms(differences[prepared.reference_rows]))
    tolerance = _compute_fp32_tolerance(prepared.card) + _TOLERANCE_FACTOR * rms
    return _build_record(outputs, tolerance, prepared)


def _build_record(
    outputs: np.ndarray, tolerance: np.ndarray, prepared: PreparedModel
) -> PrecisionRecord:
    mae = _score_validation(outputs, prepared).mae.tolist()
    return PrecisionRecord(tuple(None if math.isnan(x) else x for x in mae), tolerance.tolist())


def _check_added_error(outputs: np.ndarray, prepared: PreparedModel) -> None:
    """Compares each target's validation error with that of fp32, over all its values at once."""
    score, fp32_score = (
        _score_validation(x, prepared) for x in (outputs, prepared.validation_outputs)
    )
    # An X-point is compared in the frames in which both precisions predict it.
    is_shared = ~np.isnan(score.errors + fp32_score.errors)
    magnitudes = _compute_magnitudes(prepared.card)
    spec = prepared.card.boundary_spec
    for target in score.scored_targets:
        columns = score.scored_targets.slices[target.name]
        mask = is_shared[:, columns]
        if not mask.any():
            continue
        error, fp32_error = (s.errors[:, columns][mask].mean() for s in (score, fp32_score))
        allowance = 1e-6 * magnitudes[score.targets.slices[target.name]].max()
        if target.kind == 'class':
            allowance = _MAX_ADDED_CLASS_ERROR
        elif spec and target.name in TargetList(spec.targets).names:
            allowance = _MAX_ADDED_LENGTH_M
        if error - fp32_error > _MAX_ADDED_ERROR * fp32_error + allowance:
            scale = 100 if target.kind == 'class' or target.unit == 'm' else 1
            unit = '%' if target.kind == 'class' else f' {target.display_unit}'.rstrip()
            raise PrecisionCheckError(
                f'it adds {scale * (error - fp32_error):.2g}{unit} to the error of {target.name}, '
                f'which is {scale * fp32_error:.3g}{unit} in fp32'
            )


def _compute_magnitudes(card: DataCard) -> np.ndarray:
    """The scale of each value's rounding error. An extra target may be 1e19, or 1e-9."""
    magnitudes = np.abs([card.label_min, card.label_max]).max(axis=0)
    magnitudes[SHAPE_SLICE] = 1
    return np.where(magnitudes > 0, magnitudes, 1.0)


def _compute_fp32_tolerance(card: DataCard) -> np.ndarray:
    """For each output column. Values and sigmas get 0.05% of the label range: about 0.3 mm in R."""
    spans = np.subtract(card.label_max, card.label_min)
    tolerance = 5e-4 * spans + 1e-5 * _compute_magnitudes(card)
    if spec := card.boundary_spec:
        targets = card.target_list
        # These are computed from the six, whatever their own ranges in the training shots.
        for target in spec.targets:
            tolerance[targets.slices[target.name]] = tolerance[targets.slices[BOUNDARY]].max()
        tolerance[targets.slices[TOPOLOGY]] = _PROBABILITY_TOLERANCE
    return np.concatenate([tolerance, tolerance, [_SCORE_TOLERANCE]])


def _score_validation(outputs: np.ndarray, prepared: PreparedModel) -> Score:
    values, labels = outputs[:, prepared.layout.values], prepared.validation.labels
    return score_predictions(values, labels, prepared.card.target_list)


def _load_measurement_backend(graph: Graph) -> Backend:
    if graph.precision != 'fp16':
        return load_backend('openvino', graph)
    # CPU runtimes compute fp16 graphs in fp32, which would hide an overflow.
    from mmpst.realtime.backends.cuda import CUDABackend

    return CUDABackend(graph, 16, device='cpu')
