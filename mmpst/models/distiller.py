"""Masked Generative Distillation: equations 4 and 7."""

import torch
from torch import Tensor, nn

from mmpst.errors import InputError
from mmpst.models.checkpoint import find_best_checkpoint, load_checkpoint
from mmpst.models.regressor import ShapeRegressor
from mmpst.plasma.card import DataCard
from mmpst.registry import MODELS
from mmpst.shots.identity import are_same_shot


def _resize_maps(maps: Tensor, size: tuple[int, ...]) -> Tensor:
    if maps.shape[2:] == size:
        return maps
    with torch.autocast(maps.device.type, enabled=False):
        return nn.functional.interpolate(maps.float(), size, mode='bilinear', antialias=True)


@MODELS.register_module()
class MGDDistiller(nn.Module):
    """Trains the student's masked feature map to generate that of a frozen teacher.

    The teacher sees the student's augmented batch, resampled to the teacher's input size, and its
    feature map is resampled to the student's. Only the camera and the crop must match.

    Args:
        teacher: The teacher's work directory or checkpoint.
        student_channels: Set by the model.
        alpha: The weight of distillation in equation 7.
        mask_ratio: The fraction of the map's positions that are masked.
        momentum: Of the running ratio that brings the two losses to the same magnitude.
    """

    running_ratio: Tensor

    def __init__(
        self,
        teacher: str,
        student_channels: int,
        alpha: float = 0.1,
        mask_ratio: float = 0.5,
        momentum: float = 0.05,
    ) -> None:
        super().__init__()
        try:
            teacher_path = find_best_checkpoint(teacher)
        except InputError:
            raise InputError(
                f'{teacher}: has no teacher checkpoint; train one on the same data with '
                f'`mmpst train pst_base --work-dir {teacher}`.'
            ) from None
        model = load_checkpoint(teacher_path).model
        self._teacher_path, self.teacher_card = teacher, model.card
        # The tuple hides it from nn.Module, so it is never trained, saved or set to train mode.
        self._teacher: tuple[ShapeRegressor] = (model,)
        self.alpha, self.mask_ratio, self.momentum = alpha, mask_ratio, momentum
        teacher_channels = model.head.in_channels
        self.align = nn.Conv2d(student_channels, teacher_channels, 1)
        self.generate = nn.Sequential(
            nn.Conv2d(teacher_channels, teacher_channels, 3, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(teacher_channels, teacher_channels, 3, padding=1),
        )
        self.register_buffer('running_ratio', torch.zeros(()))

    def check_compatible(self, card: DataCard) -> None:
        """Raises InputError unless the teacher suits a student with this card."""
        teacher, student = self.teacher_card.reduction, card.reduction
        if (teacher.camera, teacher.crop) != (student.camera, student.crop):
            raise InputError(
                f'{self._teacher_path}: the teacher is for {teacher.camera} with crop '
                f'{teacher.crop}, but the student for {student.camera} with crop {student.crop}; '
                'train a teacher with the same camera and crop.'
            )
        identities = (*self.teacher_card.train_shots.values(), *self.teacher_card.inherited_shots)
        for name, val_identity in card.val_shots.items():
            if any(are_same_shot(val_identity, identity) for identity in identities):
                raise InputError(
                    f'{self._teacher_path}: the teacher was trained on {name}, one of the '
                    "student's validation shots; train a teacher with the same split."
                )

    def compute_feature_loss(self, student: Tensor, teacher: Tensor, mask: Tensor) -> Tensor:
        """Equation 4, averaged over the batch."""
        generated = self.generate(self.align(student) * mask)
        return (teacher.float() - generated.float()).square().sum(dim=(1, 2, 3)).mean()

    def convert_inputs(self, inputs: Tensor) -> Tensor:
        """Resamples a batch to the teacher's input shape. A short stack repeats its first frame."""
        reduction = self.teacher_card.reduction
        frames = inputs.unflatten(1, (-1, 3))
        if frames.shape[1] != reduction.stack:
            indices = torch.arange(frames.shape[1] - reduction.stack, frames.shape[1]).clamp(min=0)
            inputs = frames[:, indices].flatten(1, 2)
        return _resize_maps(inputs, reduction.input_shape[1:])

    def forward(self, inputs: Tensor, student: Tensor, task_loss: Tensor) -> dict[str, Tensor]:
        with torch.no_grad():
            teacher = self._teacher[0].to(inputs.device).extract_feat(self.convert_inputs(inputs))
            teacher = _resize_maps(teacher, student.shape[2:])
        mask = torch.rand_like(student[:, :1], dtype=torch.float32) >= self.mask_ratio
        feature_loss = self.compute_feature_loss(student, teacher, mask)
        ratio = (task_loss / feature_loss).detach()
        self.running_ratio.lerp_(ratio, torch.where(self.running_ratio > 0, self.momentum, 1.0))
        # Equation 7: mmengine sums the entries.
        return dict(
            loss_task=(1 - self.alpha) * task_loss,
            loss_distillation=self.alpha * self.running_ratio.clone() * feature_loss,
        )
