"""The scorer as an mmengine metric."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from mmengine.evaluator import BaseMetric

from mmpst.plasma.targets import SHAPE_TARGETS, Target, TargetList
from mmpst.registry import METRICS
from mmpst.report.scoring import score_predictions


@METRICS.register_module()
class ShapeMAE(BaseMetric):
    """The MAE of each target, over the frames that have its label.

    The keys are `mae/R_cm` and so on, the same by phase as in `mae/ramp_up/R_cm`, and
    `mae/relative`: the mean over the targets of the MAE divided by that of the labels' mean.
    `mae/relative` selects the best checkpoint. A boundary model adds `mae/boundary_cm`,
    `mae/boundary_max_cm`, `mae/topology_accuracy`, `mae/x_lower_cm`, `mae/x_upper_cm` and its
    gaps; the boundary, the topology and each X-point count as one target each.
    """

    default_prefix = 'mae'

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        for sample in data_samples:
            predicted, label = np.asarray(sample['pred_values']), np.asarray(sample['gt_values'])
            self.results.append((predicted, label, sample['phase']))

    def compute_metrics(self, results: list) -> dict[str, float]:
        targets = SHAPE_TARGETS
        if self.dataset_meta:
            targets = TargetList(msgspec.convert(self.dataset_meta['targets'], list[Target]))
        predicted, labels, phase = map(np.array, zip(*results, strict=True))
        return score_predictions(predicted, labels, targets, phase=phase).to_metrics()


class PredictionCollector(BaseMetric):
    """Gathers the predictions of all processes in the main one, and reports no metric.

    Attributes:
        predicted: (items, targets.size), in the dataset's order whatever the sampler's was.
    """

    default_prefix = 'predictions'
    predicted = np.empty((0, 0))

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        for sample in data_samples:
            position = (sample['shot_index'], sample['frame_index'])
            self.results.append((position, np.asarray(sample['pred_values'])))

    def compute_metrics(self, results: list) -> dict[str, float]:
        by_position = dict(results)
        self.predicted = np.array([by_position[position] for position in sorted(by_position)])
        return {}
