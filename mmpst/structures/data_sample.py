"""The data sample that datasets, models, metrics and the visualizer exchange."""

from typing import Any

from mmengine.structures import BaseDataElement
from torch import Tensor


class ShapeDataSample(BaseDataElement):
    """The label, the prediction and the metadata of one frame.

    Data fields, in SI units and in the layout of the data card's target list:
        gt_values: The label. NaN means that a target is absent from the frame.
        pred_values: The prediction.

    Metainfo:
        exposure_ms: NaN if it is unknown.
        phase: An index into `mmpst.plasma.labels.PHASES`.
        shot_index: The index of the shot in the dataset.
        frame_index: The index of the frame in the shot.
    """

    gt_values: Tensor
    pred_values: Tensor
    exposure_ms: float
    phase: int
    shot_index: int
    frame_index: int

    def __init__(self, *, metainfo: dict[str, Any] | None = None, **data: Any) -> None:
        # The base constructor deep-copies `metainfo` and sets each field through three calls,
        # which is a measurable fraction of a small network's training step.
        metainfo = metainfo or {}
        self.__dict__.update(metainfo, **data)
        self.__dict__.update(_metainfo_fields=set(metainfo), _data_fields=set(data))
