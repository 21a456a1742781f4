"""The fp16 and int8 forms of an fp32 graph."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization
from onnxruntime.transformers import float16, onnx_model

from mmpst.realtime.graph import INPUT_NAMES

_WEIGHTED_OPS = ('Conv', 'Gemm', 'MatMul')


def _is_in_backbone(node: onnx.NodeProto) -> bool:
    """Tracing names each node after its module."""
    return '/backbone/' in node.name


def _must_stay_float(node: onnx.NodeProto) -> bool:
    """A depthwise convolution sums too few products for their rounding to average out."""
    is_depthwise = any(
        attribute.name == 'group' and attribute.i > 1 for attribute in node.attribute
    )
    return is_depthwise or not _is_in_backbone(node)


@contextmanager
def suppress_root_warnings() -> Iterator[None]:
    """ONNX Runtime's tools log warnings through the root logger."""
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


def convert_to_fp16(fp32: bytes) -> bytes:
    """Converts only the backbone: fp16 resolves 1.78 m to 1 mm, and dim pixels more coarsely."""
    model = onnx.load_from_string(fp32)
    float_nodes = [node.name for node in model.graph.node if not _is_in_backbone(node)]
    with suppress_root_warnings():
        model = float16.convert_float_to_float16(
            model, keep_io_types=True, op_block_list=['Resize'], node_block_list=float_nodes
        )
        editor = onnx_model.OnnxModel(model)
        _remove_redundant_casts(editor.model.graph)
        editor.prune_graph()
        editor.topological_sort()
    onnx.checker.check_model(editor.model, full_check=True)
    return editor.model.SerializeToString()


def _remove_redundant_casts(graph: onnx.GraphProto) -> None:
    """The converter repeats a cast for each consumer, and casts between two fp32 nodes."""
    unique_nodes = list({node.output[0]: node for node in graph.node}.values())
    graph.ClearField('node')
    graph.node.extend(unique_nodes)
    casts = {node.output[0]: node for node in graph.node if node.op_type == 'Cast'}

    def get_cast_input(name: str, to: int) -> str | None:
        node = casts.get(name)
        return node.input[0] if node and onnx.helper.get_node_attr_value(node, 'to') == to else None

    def get_source(name: str) -> str:
        # Skips a round trip through fp16.
        half = get_cast_input(name, onnx.TensorProto.FLOAT)
        return (half and get_cast_input(half, onnx.TensorProto.FLOAT16)) or name

    for node in graph.node:
        node.input[:] = map(get_source, list(node.input))
    for output in graph.output:
        if (source := get_source(output.name)) != output.name:
            casts[output.name].CopyFrom(onnx.helper.make_node('Identity', [source], [output.name]))


class CalibrationReader(quantization.CalibrationDataReader):
    """Feeds frames to ONNX Runtime's static quantiser, one at a time."""

    def __init__(self, image: np.ndarray, exposure_ms: np.ndarray) -> None:
        self._frames = zip(image[:, None].astype(np.float32), exposure_ms[:, None], strict=True)

    def get_next(self) -> dict[str, np.ndarray] | None:
        frame = next(self._frames, None)
        return None if frame is None else dict(zip(INPUT_NAMES, frame, strict=True))


def quantise_to_int8(fp32: bytes, image: np.ndarray, exposure_ms: np.ndarray) -> bytes:
    """Quantises the backbone's weighted layers, with activation ranges from these frames."""
    model = onnx.load_from_string(fp32)
    if not any(
        _is_in_backbone(node) and node.op_type in _WEIGHTED_OPS for node in model.graph.node
    ):
        raise ValueError('its backbone has no weights')
    with tempfile.TemporaryDirectory() as directory, suppress_root_warnings():
        path = Path(directory, 'int8.onnx')
        quantization.quantize_static(
            model,
            path,
            CalibrationReader(image, exposure_ms),
            op_types_to_quantize=list(_WEIGHTED_OPS),
            nodes_to_exclude=[node.name for node in model.graph.node if _must_stay_float(node)],
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
            extra_options=dict(OpTypesToExcludeOutputQuantization=list(_WEIGHTED_OPS)),
        )
        return path.read_bytes()
