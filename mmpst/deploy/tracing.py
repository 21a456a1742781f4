"""From a torch module to a simplified ONNX graph."""

import io
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import onnx
import onnxslim
import torch
from torch import Tensor, nn

from mmpst.realtime.graph import BATCH_AXIS, INPUT_NAMES, OUTPUT_NAME

ONNX_SETTINGS: dict[str, Any] = dict(
    opset_version=17,
    input_names=list(INPUT_NAMES),
    output_names=[OUTPUT_NAME],
    dynamic_axes={name: {0: BATCH_AXIS} for name in (*INPUT_NAMES, OUTPUT_NAME)},
    keep_initializers_as_inputs=False,
)


def _merge_windows(windows: Tensor, height: int, width: int, window: int) -> Tensor:
    """Replaces mmpretrain's `window_reverse`, whose `int()` of the batch size tracing freezes."""
    rows, columns, channels = int(height) // window, int(width) // window, int(windows.shape[-1])
    grid = windows.reshape(-1, rows, columns, window, window, channels).transpose(2, 3)
    return grid.reshape(-1, rows * window, columns * window, channels)


@contextmanager
def patch_for_tracing() -> Iterator[None]:
    with ExitStack() as stack:
        # Tracing warns about each size that it freezes; the parity check detects those that matter.
        stack.enter_context(warnings.catch_warnings(action='ignore'))
        if attention := sys.modules.get('mmpretrain.models.utils.attention'):
            replacement = staticmethod(_merge_windows)
            stack.enter_context(
                patch.object(attention.ShiftWindowMSA, 'window_reverse', replacement)
            )
        yield


def trace_module(module: nn.Module, example_inputs: tuple[Tensor, Tensor]) -> bytes:
    file = io.BytesIO()
    with patch_for_tracing(), torch.no_grad():
        torch.onnx.export(module, example_inputs, file, dynamo=False, **ONNX_SETTINGS)  # type: ignore[arg-type]
    return file.getvalue()


def simplify_graph(traced: bytes) -> bytes:
    """Folds constants, and each BatchNorm that follows a convolution."""
    return onnxslim.slim(onnx.load_from_string(traced)).SerializeToString()
