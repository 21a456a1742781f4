"""Pre-training on many machines at once."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from mmpst.models.regressor import ShapeRegressor
from mmpst.registry import MODELS
from mmpst.structures import ShapeDataSample

_EMBEDDING_SIZE = 12
# Each machine occurs in few batches, so its embedding needs a larger effective Adam step.
_EMBEDDING_SCALE = 4.0


@MODELS.register_module()
class FleetRegressor(ShapeRegressor):
    """Treats each shot as another machine, whose learned embedding modulates the head (FiLM).

    One image barely determines the camera pose. Without the embedding, the pose error would
    dominate the loss, and the network would not learn to measure a plasma precisely.

    Args:
        machines: The number of training shots.
    """

    def __init__(self, machines: int, **settings: Any) -> None:
        super().__init__(**settings)
        width = self.head.from_features.out_features
        self.fleet = nn.ParameterDict(
            dict(
                # One for each machine, and one for its mirror image.
                machine_embedding=torch.zeros(machines, 2, _EMBEDDING_SIZE),
                film_weight=0.1 * torch.randn(_EMBEDDING_SIZE, 2 * width),
            )
        )

    def loss(
        self,
        inputs: Tensor,
        exposure_ms: Tensor,
        data_samples: Sequence[ShapeDataSample],
        is_mirrored: Tensor,
    ) -> dict[str, Tensor]:
        feature_map = self.extract_feat(inputs)
        embedding = self.head.embed_features(feature_map).float()
        shot_indices = [sample.shot_index for sample in data_samples]
        machine_embedding = self.fleet['machine_embedding'][shot_indices, is_mirrored.long()]
        padding = (0, 0, 0, len(inputs) - len(data_samples))
        machine_embedding = nn.functional.pad(_EMBEDDING_SCALE * machine_embedding, padding)
        shift, scale = (machine_embedding @ self.fleet['film_weight']).chunk(2, dim=1)
        outputs = self.head.decode_embedding(embedding + shift + scale * embedding, exposure_ms)
        # Compute the fault logit without `machine_embedding`: it is zero for corrupted frames and
        # would leak the label.
        fault_logit = self.head.decode_embedding(embedding, exposure_ms).fault_logit
        outputs = outputs._replace(fault_logit=fault_logit)
        loss = self.head.loss(outputs, data_samples, is_mirrored)
        return self._add_distillation(inputs, feature_map, loss)
