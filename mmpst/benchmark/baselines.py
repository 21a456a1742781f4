"""The pipelines that mmpst is measured against. Random weights do not affect latency."""

import tempfile
from pathlib import Path

import cv2
import numpy as np
import onnx
import torch
from onnxruntime import quantization
from torch import Tensor, nn

from mmpst.benchmark.timing import Pipeline
from mmpst.camera.spec import Camera
from mmpst.deploy.quantisation import CalibrationReader, convert_to_fp16, suppress_root_warnings
from mmpst.deploy.tracing import simplify_graph, trace_module
from mmpst.engine.config import load_config
from mmpst.models.checkpoint import build_model
from mmpst.models.layers import fold_batch_norms
from mmpst.realtime.backends import load_backend
from mmpst.realtime.graph import SHAPE_LAYOUT, Graph, Precision

OFF_THE_SHELF = 'off the shelf: OpenCV, ResNet18 int8 in OpenVINO'
_INPUT_SIZE = 120


class _BareNetwork(nn.Module):
    """A zoo model's backbone and one linear layer, without normalisation or quality checks."""

    def __init__(self, name: str) -> None:
        super().__init__()
        cfg = load_config(name).model
        self.backbone = build_model(cfg).backbone
        self.out = nn.Linear(cfg.head.in_channels, SHAPE_LAYOUT.size)

    def forward(self, image: Tensor, exposure_ms: Tensor) -> Tensor:
        features = nn.functional.adaptive_avg_pool2d(self.backbone(image)[-1], 1).flatten(1)
        return self.out(features) + exposure_ms


def _quantise_backbone(graph: bytes, image: np.ndarray, exposure_ms: np.ndarray) -> bytes:
    """Every layer, including sums and pooling: the fastest int8 graph for a plain ResNet."""
    model = onnx.load_from_string(graph)
    with tempfile.TemporaryDirectory() as directory, suppress_root_warnings():
        path = Path(directory, 'int8.onnx')
        quantization.quantize_static(
            model,
            path,
            CalibrationReader(image, exposure_ms),
            nodes_to_exclude=[
                node.name for node in model.graph.node if '/backbone/' not in node.name
            ],
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
        )
        return path.read_bytes()


def _build_pipeline(name: str, backend_name: str, precision: Precision, camera: Camera) -> Pipeline:
    with torch.random.fork_rng([]):
        torch.manual_seed(0)  # Constant weights, so that the compiled-model cache hits.
        network = _BareNetwork(name).eval()
        example = torch.randn(4, 3, _INPUT_SIZE, _INPUT_SIZE), torch.ones(4, 1)
    fold_batch_norms(network)
    graph = simplify_graph(trace_module(network, example))
    if precision == 'int8':
        graph = _quantise_backbone(graph, example[0].numpy(), example[1].numpy())
    elif precision == 'fp16':
        graph = convert_to_fp16(graph)
    backend = load_backend(backend_name, Graph(graph, precision, (3, _INPUT_SIZE, _INPUT_SIZE)))
    rgb = np.empty((camera.height, camera.width, 3), camera.format.dtype)
    is_mosaic = bool(camera.format.cell)

    def run_pipeline(frame: np.ndarray) -> np.ndarray:
        if is_mosaic:  # Every Bayer pattern has the same cost.
            frame = cv2.cvtColor(frame, cv2.COLOR_BayerGBRG2RGB, rgb)
        resized = np.atleast_3d(cv2.resize(frame, (_INPUT_SIZE, _INPUT_SIZE)))
        mean, std = (value.item() for value in cv2.meanStdDev(resized.reshape(_INPUT_SIZE, -1)))
        image = backend.image[0]
        image[:] = resized.transpose(2, 0, 1)
        image -= mean
        image *= 1 / (std + 1e-6)
        return backend.run()

    return run_pipeline


def build_off_the_shelf_pipeline(camera: Camera) -> Pipeline:
    return _build_pipeline('resnet18', 'openvino', 'int8', camera)


def build_gpu_baseline(camera: Camera, backend_name: str) -> Pipeline:
    return _build_pipeline('resnet18', backend_name, 'fp16', camera)


def build_baselines(camera: Camera) -> dict[str, Pipeline]:
    """Each pipeline takes a BayerGB frame of `camera`."""
    title = "the paper's: OpenCV, {} fp32 in ONNX Runtime"
    return {OFF_THE_SHELF: build_off_the_shelf_pipeline(camera)} | {
        title.format(name): _build_pipeline(name, 'onnxruntime', 'fp32', camera)
        for name in ('pst_tiny_paper', 'swin_tiny')
    }
