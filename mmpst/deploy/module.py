"""The torch module that both `mmpst export` and mmdeploy trace."""

from typing import NamedTuple

import numpy as np
import torch
from scipy import stats
from torch import Tensor, nn

from mmpst.deploy.novelty import NoveltyWidening
from mmpst.models import ShapeRegressor
from mmpst.plasma.boundary_targets import (
    BOUNDARY,
    TOPOLOGY,
    X_POINT_NAMES,
    has_boundary,
)
from mmpst.plasma.targets import TargetList
from mmpst.report.metrics import COVERAGE, get_z_score
from mmpst.report.scoring import score_predictions

_COVARIANCE_SHRINKAGE = 0.02
# Each threshold is this quantile over the validation frames, plus a margin.
_THRESHOLD_QUANTILE, _DISTANCE_MARGIN, _FAULT_LOGIT_MARGIN = 0.99, 1.3, 0.5
# Some generated frames are stranger than any real plasma, and look like camera faults.
_GENERATED_QUANTILE = 0.9
# A frame with a lower fault logit is never flagged, however low the validation frames' logits are.
_MIN_FAULT_LOGIT_THRESHOLD = -2.0
_MAX_EXPONENT = 30.0
_MAX_INTERVAL_WIDENING = 1.3
# In minor radii, for a length that no validation frame has.
_UNCALIBRATED_SIGMA = 0.25
_MIN_X_POINT_FRAMES = 10
# With fewer validation shots, sigmas are never narrower than generated frames need.
_MIN_SHOTS_FOR_NARROWING = 3
# Kappa and the deltas are read from the light at the tips, of which one shot shows little variety.
_TIP_PARAMETERS, _ONE_SHOT_TIP_WIDENING = slice(3, 6), 1.5


class NetworkOutputs(NamedTuple):
    """The uncalibrated outputs for a batch."""

    values: Tensor
    """In SI units."""
    log_errors: Tensor
    fault_logit: Tensor
    descriptor: Tensor
    """The features in which the Mahalanobis distance is measured."""


class LabelledOutputs(NamedTuple):
    outputs: NetworkOutputs
    labels: np.ndarray


class MahalanobisScore(nn.Module):
    """The squared Mahalanobis distance from the training descriptors, with 1 at the threshold."""

    mean: Tensor

    def __init__(self, training: Tensor, validation_sets: list[Tensor]) -> None:
        super().__init__()
        size = training.shape[1]
        self.register_buffer('mean', training.mean(dim=0))
        std = training.std(dim=0, correction=0).double()
        # Without a lower bound, rounding in nearly constant features would dominate the distance.
        std = std + (0.1 * std.mean()).clamp(min=1e-3 * training.abs().mean() + 1e-6)
        standardised = (training - self.mean) / std
        covariance = standardised.T @ standardised / len(training)
        covariance = covariance + _COVARIANCE_SHRINKAGE * torch.eye(size)
        whitening = torch.linalg.cholesky(covariance).inverse() / std
        distances = [
            ((descriptors - self.mean).double() @ whitening.T).square().mean(dim=1)
            for descriptors in validation_sets
        ]
        threshold = _DISTANCE_MARGIN * _find_threshold(distances).clamp(min=0.01)
        self.whiten = nn.Linear(size, size, bias=False)
        self.whiten.weight.data = (whitening / threshold.sqrt()).float().contiguous()

    def forward(self, descriptor: Tensor) -> Tensor:
        whitened = self.whiten(descriptor - self.mean)
        return (whitened * whitened).mean(dim=1, keepdim=True)


class ShapeGraph(nn.Module):
    """Maps reduced frames and exposures to the columns of `mmpst.realtime.graph.OutputLayout`."""

    label_mean: Tensor
    output_offset: Tensor
    sigma_scale: Tensor
    fault_odds_scale: Tensor

    def __init__(self, model: ShapeRegressor) -> None:
        super().__init__()
        self.model = model

    def forward_features(self, image: Tensor, exposure_ms: Tensor) -> NetworkOutputs:
        head, feature_map = self.model.head, self.model.extract_feat(image)
        embedding = head.embed_features(feature_map)
        outputs = head.decode_embedding(embedding, exposure_ms)
        values, log_errors = head.decode_values(outputs), head.decode_log_errors(outputs)
        if log_errors is not None:
            return NetworkOutputs(values, log_errors, outputs.fault_logit, embedding)
        # A head with no uncertainty outputs gets constant sigmas, and never predicts a fault.
        log_errors = 0 * values
        fault_logit = log_errors[:, :1] - _MAX_EXPONENT
        pooled = nn.functional.adaptive_avg_pool2d(feature_map, 1).flatten(1)
        return NetworkOutputs(values, log_errors, fault_logit, torch.cat([embedding, pooled], 1))

    def calibrate(
        self,
        validation: LabelledOutputs,
        training_descriptors: Tensor,
        generated: LabelledOutputs | None = None,
        training_labels: np.ndarray | None = None,
    ) -> None:
        """Sets the sigma scales and the thresholds. A column with no label gets a wide sigma.

        The last two arguments are for a model that covers the vessel. Its thresholds also accept
        `generated`, and its sigmas widen with the distance from `training_labels`.
        """
        card = self.model.card
        quantiles = _compute_error_quantiles(validation, card.target_list)
        # The errors within a shot are correlated, so each shot counts as one Student's t sample.
        t_score = stats.t.interval(COVERAGE, len(card.val_shots))[1]
        quantiles *= min(t_score / get_z_score(), _MAX_INTERVAL_WIDENING)
        self.widening: NoveltyWidening | None = None
        output_sets = [validation.outputs]
        if generated and training_labels is not None:
            output_sets.append(generated.outputs)
            generated_quantiles = _compute_error_quantiles(generated, card.target_list)
            if len(card.val_shots) < _MIN_SHOTS_FOR_NARROWING:
                quantiles = torch.fmax(quantiles, generated_quantiles)
            if card.has_time_blocks:
                quantiles[_TIP_PARAMETERS] *= _ONE_SHOT_TIP_WIDENING
            quantiles = torch.where(quantiles.isnan(), generated_quantiles, quantiles)
            self.widening = NoveltyWidening(
                card, training_labels, validation.outputs.values, generated_quantiles / quantiles
            )
        self.register_buffer('sigma_scale', quantiles.nan_to_num() / get_z_score())
        minor_radius = card.label_mean[card.target_list.slices['a'].start]
        sigma_offset = torch.where(quantiles.isnan(), _UNCALIBRATED_SIGMA * minor_radius, 0.0)

        threshold = _find_threshold([outputs.fault_logit for outputs in output_sets])
        threshold = (threshold + _FAULT_LOGIT_MARGIN).clamp(min=_MIN_FAULT_LOGIT_THRESHOLD)
        self.register_buffer('fault_odds_scale', torch.exp(-threshold)[None])
        self.distance = MahalanobisScore(
            training_descriptors, [outputs.descriptor for outputs in output_sets]
        )

        label_mean = torch.tensor([card.label_mean])
        self.register_buffer('label_mean', label_mean)
        offsets = [label_mean, sigma_offset[None], torch.zeros(1, 1)]  # The last is the score's.
        self.register_buffer('output_offset', torch.cat(offsets, dim=1))

    def postprocess_outputs(self, outputs: NetworkOutputs) -> Tensor:
        sigmas = _compute_clamped_exp(outputs.log_errors) * self.sigma_scale
        if self.widening:
            sigmas = self.widening(outputs.values, sigmas)
        fault_odds = _compute_clamped_exp(outputs.fault_logit) * self.fault_odds_scale
        score = 1 / (1 + torch.maximum(fault_odds, self.distance(outputs.descriptor)))
        # In bf16 only the graph's last operation has fp32 precision, so it adds the large term.
        centred_values = outputs.values - self.label_mean
        return torch.cat([centred_values, sigmas, score], dim=1) + self.output_offset

    def forward(self, image: Tensor, exposure_ms: Tensor, **_: object) -> Tensor:
        """mmdeploy's torch2onnx also passes `data_samples` and `mode`."""
        return self.postprocess_outputs(self.forward_features(image, exposure_ms))


def _find_threshold(score_sets: list[Tensor]) -> Tensor:
    """From the scores of the validation frames, and those of the generated ones if any."""
    pairs = zip(score_sets, (_THRESHOLD_QUANTILE, _GENERATED_QUANTILE), strict=False)
    return torch.stack([scores.quantile(quantile) for scores, quantile in pairs]).max()


def _compute_error_quantiles(frames: LabelledOutputs, targets: TargetList) -> Tensor:
    """For each value, the COVERAGE quantile of its error over the predicted error; NaN if unknown.

    The outline has one for all of its points, so that a few shots suffice.
    """
    outputs, labels = frames
    residuals = score_predictions(outputs.values.numpy(), labels, targets).residuals
    ratios = torch.from_numpy(residuals).float().abs() / outputs.log_errors.exp()
    quantiles = ratios.nanquantile(COVERAGE, dim=0)
    if has_boundary(targets):
        slices = targets.slices
        quantiles[slices[BOUNDARY]] = ratios[:, slices[BOUNDARY]].nanquantile(COVERAGE)
        quantiles[slices[TOPOLOGY]] = 0
        for name in X_POINT_NAMES:
            if ratios[:, slices[name].start].isfinite().sum() < _MIN_X_POINT_FRAMES:
                quantiles[slices[name]] = torch.nan
    return quantiles


def _compute_clamped_exp(exponent: Tensor) -> Tensor:
    return exponent.clamp(-_MAX_EXPONENT, _MAX_EXPONENT).exp()
