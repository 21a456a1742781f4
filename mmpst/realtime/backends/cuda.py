"""A GPU with torch and no TensorRT: the graph as a torch module, replayed as a CUDA graph."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnx2torch
import onnxslim
import torch
from torch import Tensor, fx
from torch.overrides import TorchFunctionMode

from mmpst.realtime.backends.base import Backend, BackendUnavailableError
from mmpst.realtime.graph import Graph

_WARMUP_RUN_COUNT = 3
# One call of onnxslim folds constants only to a limited depth, and Swin needs two calls.
_MAX_FOLDING_PASSES = 4


def build_torch_module(graph: Graph, batch: int, device: str) -> fx.GraphModule:
    """Converts `graph` into a module on `device`, and leaves its shape tensors on the host.

    onnx2torch reads the integer operands of Reshape and Slice at run time. On the GPU each read
    would synchronise with the device, which a CUDA graph forbids.
    """
    model = onnx.load_from_string(graph.onnx)
    # With a fixed batch size, all arithmetic on shapes folds into constants.
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_value = batch
    model.graph.ClearField('value_info')
    for _ in range(_MAX_FOLDING_PASSES):
        model = onnxslim.slim(model)
        if not any(node.op_type == 'Shape' for node in model.graph.node):
            break
    module = onnx2torch.convert(model).eval().requires_grad_(False)

    def move_to_device(tensor: Tensor) -> Tensor:
        # An integer tensor with several axes holds the indices of a Gather, not a shape.
        is_shape = not tensor.is_floating_point() and tensor.ndim <= 1
        return tensor if is_shape else tensor.to(device)

    return module._apply(move_to_device)


class _Float32Accumulation(TorchFunctionMode):
    """Sums fp16 products in fp32 and rounds the result, as a GPU does. CPU fp16 is slow."""

    def __torch_function__(self, func: Callable, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.__name__ in ('conv2d', 'linear', 'matmul') and args[0].dtype == torch.float16:
            float32_args = (arg.float() if isinstance(arg, Tensor) else arg for arg in args)
            return func(*float32_args, **kwargs).half()
        return func(*args, **kwargs)


class CUDABackend(Backend):
    """With device='cpu' it runs the same module without capture, which is how fp16 is measured."""

    name = 'cuda'

    def __init__(self, graph: Graph, batch: int = 1, device: str = 'cuda') -> None:
        self._device = device
        self._is_on_gpu = device != 'cpu'
        if self._is_on_gpu and not torch.cuda.is_available():
            raise BackendUnavailableError('torch finds no GPU')
        super().__init__(graph, batch)
        self._module = build_torch_module(graph, batch, device)
        # Simplification removes the exposure input from a model that ignores it.
        input_count = len(self._module.graph.find_nodes(op='placeholder'))
        input_arrays = (self.image, self.exposure_ms)[:input_count]
        self._host_inputs = [torch.from_numpy(array) for array in input_arrays]
        self._host_output = torch.from_numpy(self._output)
        if self._is_on_gpu:
            self._cuda_graph = self._capture_graph()

    @staticmethod
    def describe_library() -> str:
        return f'torch {torch.__version__}'

    def _allocate_array(self, shape: tuple[int, ...]) -> np.ndarray:
        return torch.zeros(shape, pin_memory=self._is_on_gpu).numpy()

    def _enqueue_inference(self) -> None:
        inputs = (tensor.to(self._device, non_blocking=True) for tensor in self._host_inputs)
        # With TF32, cuDNN's default, fp32 would not reproduce the reference outputs.
        with torch.no_grad(), torch.backends.cudnn.flags(True, benchmark=True, allow_tf32=False):
            self._host_output.copy_(self._module(*inputs), non_blocking=True)

    def _capture_graph(self) -> torch.cuda.CUDAGraph:
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(_WARMUP_RUN_COUNT):
                self._enqueue_inference()
        stream.synchronize()
        cuda_graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(cuda_graph, stream=stream, capture_error_mode='thread_local'):
            self._enqueue_inference()
        return cuda_graph

    def run(self) -> np.ndarray:
        if self._is_on_gpu:
            # A replay goes to the calling thread's current stream, which can change between calls.
            self._cuda_graph.replay()
            torch.cuda.current_stream().synchronize()
        else:
            with _Float32Accumulation():
                self._enqueue_inference()
        return self._output
