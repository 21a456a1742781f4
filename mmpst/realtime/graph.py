"""The signature that every exported network has."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from mmpst.plasma.targets import SHAPE_TARGETS, TargetList

INPUT_NAMES = ('image', 'exposure_ms')
OUTPUT_NAME = 'answer'
BATCH_AXIS = 'batch'
IN_DISTRIBUTION_THRESHOLD = 0.5

Precision = Literal['fp32', 'bf16', 'fp16', 'int8']
PRECISIONS: tuple[Precision, ...] = get_args(Precision)


class OutputLayout:
    """The columns of the output tensor, for a list of targets.

    Attributes:
        values: The slice of the predicted values, in SI units and in the layout of `targets`.
        sigmas: The slice of their standard deviations, in the same layout.
        score_index: The index of the in-distribution score, which is between 0 and 1.
        size: The number of columns.
    """

    def __init__(self, targets: TargetList) -> None:
        self.targets = targets
        self.values = slice(0, targets.size)
        self.sigmas = slice(targets.size, 2 * targets.size)
        self.score_index = 2 * targets.size
        self.size = self.score_index + 1


SHAPE_LAYOUT = OutputLayout(SHAPE_TARGETS)
"""Of a model with no extra targets."""


def get_graph_file_name(precision: Precision) -> str:
    """bf16 has no file of its own: it is a mode of running the fp32 graph."""
    return 'model.onnx' if precision in ('fp32', 'bf16') else f'model_{precision}.onnx'


@dataclass(frozen=True)
class Graph:
    """An ONNX model, held as bytes so that it cannot refer to external data files."""

    onnx: bytes
    precision: Precision
    input_shape: tuple[int, int, int]
    layout: OutputLayout = SHAPE_LAYOUT
    bundle_directory: Path | None = None
    """Searched for an engine that was built from this graph."""
