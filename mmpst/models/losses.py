"""The paper's regression loss (equations 1 to 6), and those of the uncertainty and boundary."""

import torch
from torch import Tensor, nn

from mmpst.models.boundary_head import BoundaryValues
from mmpst.models.head import HeadOutputs
from mmpst.plasma.labels import FLAT_TOP
from mmpst.plasma.outline import BOUNDARY_POINT_COUNT
from mmpst.plasma.targets import SHAPE_TARGETS, TargetList
from mmpst.registry import MODELS

_MAIN_TASKS = ('R', 'Z', 'a')
# Keeps the Laplace NLL bounded below for a constant label.
_MIN_ERROR = 1e-4


def _compute_value_weights(targets: TargetList) -> Tensor:
    """1 / size for each value, so that every target has the same total weight."""
    return torch.tensor([1 / target.size for target in targets for _ in range(target.size)])


def _mask_absent_labels(labels: Tensor) -> tuple[Tensor, Tensor]:
    """The labels with 0 for NaN, and their mask. Masking a NaN loss would leave NaN gradients."""
    is_present = ~labels.isnan()
    return torch.where(is_present, labels, 0.0), is_present


@MODELS.register_module()
class MultiTaskLoss(nn.Module):
    """Huber loss on R, Z and a and absolute error on the rest, weighted by learned uncertainty.

    A NaN label contributes nothing.

    Args:
        delta: The error at which equation 1 becomes linear.
        alpha: Equation 3's weight for every target but R, Z and a.
        ramp_weight: Equation 6's gamma in the ramps; 1 disables it.
        learn_weights: False gives the plain sum of equation 2 over the tasks.
        targets: Set by the head.
    """

    is_main_task: Tensor
    task_weight: Tensor
    value_weight: Tensor

    def __init__(
        self,
        delta: float = 1.0,
        alpha: float = 0.2,
        ramp_weight: float = 0.8,
        learn_weights: bool = True,
        targets: TargetList = SHAPE_TARGETS,
    ) -> None:
        super().__init__()
        self.delta, self.ramp_weight = delta, ramp_weight
        is_main = torch.zeros(targets.size, dtype=torch.bool)
        for name in _MAIN_TASKS:
            is_main[targets.slices[name]] = True
        self.uncertainty = nn.Parameter(torch.where(is_main, 1.0, 0.5)) if learn_weights else None
        self.register_buffer('is_main_task', is_main, persistent=False)
        self.register_buffer('task_weight', torch.where(is_main, 1.0, alpha), persistent=False)
        self.register_buffer('value_weight', _compute_value_weights(targets), persistent=False)

    def compute_task_losses(self, predictions: Tensor, labels: Tensor) -> Tensor:
        """Equations 1 and 2, before the mean over the batch: (N, size)."""
        huber = nn.functional.huber_loss(predictions, labels, reduction='none', delta=self.delta)
        return torch.where(self.is_main_task, huber, (predictions - labels).abs())

    def forward(self, predictions: Tensor, labels: Tensor, phases: Tensor) -> Tensor:
        labels, is_present = _mask_absent_labels(labels)
        losses = self.compute_task_losses(predictions, labels)
        if self.uncertainty is not None:
            variance = self.uncertainty.square()
            losses = self.task_weight * (losses / (2 * variance) + variance.log1p())  # Equation 3.
        frame_losses = (losses * (is_present * self.value_weight)).sum(dim=1)
        gamma = torch.where(phases == FLAT_TOP, 1.0, self.ramp_weight)  # Equation 6.
        return (gamma * frame_losses).mean()  # Equation 5.


@MODELS.register_module()
class DoubtLoss(nn.Module):
    """Laplace NLL of the detached residuals, plus binary cross-entropy of the fault logit.

    Mirrored and corrupted frames are the positive class. A NaN label contributes no residual.

    Args:
        error_weight: The weight of the Laplace NLL.
        fault_weight: The weight of the cross-entropy.
        targets: Set by the head.
    """

    value_weight: Tensor

    def __init__(
        self,
        error_weight: float = 0.05,
        fault_weight: float = 0.3,
        targets: TargetList = SHAPE_TARGETS,
    ) -> None:
        super().__init__()
        self.error_weight, self.fault_weight = error_weight, fault_weight
        self.target_count = len(targets)
        self.register_buffer('value_weight', _compute_value_weights(targets), persistent=False)

    def forward(self, outputs: HeadOutputs, labels: Tensor, is_mirrored: Tensor) -> Tensor:
        """The rows of `outputs` after the last label are those of corrupted frames."""
        assert outputs.log_errors is not None and outputs.fault_logit is not None
        labels, is_present = _mask_absent_labels(labels)
        clean_count = len(labels)
        errors = (outputs.values[:clean_count].detach() - labels).abs() + _MIN_ERROR
        log_errors = torch.where(is_present, outputs.log_errors[:clean_count], 0.0)
        nll = (errors * torch.exp(-log_errors) + log_errors) * (is_present * self.value_weight)
        laplace_nll = nll.sum() / (clean_count * self.target_count)

        logits = outputs.fault_logit[:, 0]
        is_faulty = nn.functional.pad(is_mirrored.float(), (0, len(logits) - clean_count), value=1)
        fault_bce = nn.functional.binary_cross_entropy_with_logits(logits, is_faulty)
        return self.error_weight * laplace_nll + self.fault_weight * fault_bce


@MODELS.register_module()
class BoundaryLoss(nn.Module):
    """Absolute errors of the outline, X-points and gaps, and cross-entropy of the topology.

    Lengths are in mean minor radii. A NaN label contributes nothing.

    Args:
        outline_weight: Of the mean error normal to the outline.
        spacing_weight: Of the mean error along the outline, which only changes the spacing.
        x_point_weight: Of the mean error of the X-points' four coordinates.
        gap_weight: Of the mean error of the gaps.
        topology_weight: Of the cross-entropy.
        error_weight: Of the Laplace NLL of the detached errors, which trains the sigmas.
    """

    def __init__(
        self,
        outline_weight: float = 6.0,
        spacing_weight: float = 1.0,
        x_point_weight: float = 2.0,
        gap_weight: float = 1.5,
        topology_weight: float = 0.1,
        error_weight: float = 0.02,
    ) -> None:
        super().__init__()
        self.length_weights = (outline_weight, x_point_weight, gap_weight)
        self.spacing_weight, self.topology_weight = spacing_weight, topology_weight
        self.error_weight = error_weight

    def forward(self, outputs: BoundaryValues, labels: BoundaryValues, length_m: Tensor) -> Tensor:
        """The rows of `outputs` after the last label are those of corrupted frames."""
        assert outputs.log_errors is not None
        clean_count = len(labels.points)
        points, has_point = _mask_absent_labels(labels.points)
        gaps, has_gap = _mask_absent_labels(labels.gaps)
        sizes = [BOUNDARY_POINT_COUNT, 2]
        offsets, x_point_offsets = (outputs.points[:clean_count] - points).split(sizes, dim=1)
        has_outline, has_x_point = has_point.split(sizes, dim=1)
        outline, has_outline = points[:, :BOUNDARY_POINT_COUNT], has_outline[..., 0]
        tangents = nn.functional.normalize(outline.roll(-1, 1) - outline.roll(1, 1), dim=2)
        normal_errors = offsets[..., 0] * tangents[..., 1] - offsets[..., 1] * tangents[..., 0]
        spacing_errors = (offsets * tangents).sum(dim=2)

        loss = self.spacing_weight * (spacing_errors.abs() * has_outline).mean() / length_m
        errors = (normal_errors, x_point_offsets.flatten(1), outputs.gaps[:clean_count] - gaps)
        masks = (has_outline, has_x_point.flatten(1), has_gap)
        outline_log_errors, _, *other_log_errors = outputs.log_errors[:clean_count].split(
            [2 * BOUNDARY_POINT_COUNT, labels.topology.shape[1], 4, gaps.shape[1]], dim=1
        )
        all_log_errors = (outline_log_errors[:, ::2], *other_log_errors)
        for weight, error, mask, log_errors in zip(
            self.length_weights, errors, masks, all_log_errors, strict=True
        ):
            log_errors = torch.where(mask, log_errors, 0.0)
            nll = (error.detach().abs() + _MIN_ERROR) * torch.exp(-log_errors) + log_errors
            losses = weight * error.abs() / length_m + self.error_weight * nll
            loss = loss + (losses * mask).sum() / max(mask.numel(), 1)
        log_probabilities = outputs.topology[:clean_count].log_softmax(dim=1)
        cross_entropy = -(labels.topology.nan_to_num() * log_probabilities).sum() / clean_count
        return loss + self.topology_weight * cross_entropy
