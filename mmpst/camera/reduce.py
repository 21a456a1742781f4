"""Crop, debayer and resize a raw frame in one compiled pass."""

import numpy as np

from mmpst.camera.area import build_area_kernel
from mmpst.camera.linear import build_linear_kernel
from mmpst.camera.spec import Reduction
from mmpst.errors import InputError


class Reducer:
    """Turns raw frames into (3, size, size) float32 RGB, as a fraction of full scale.

    It owns scratch memory, so each thread needs its own.
    """

    def __init__(self, reduction: Reduction) -> None:
        self._camera = reduction.camera
        self._frame_shape = reduction.camera.frame_shape
        self._dtype = reduction.camera.format.dtype
        self._out_shape = (3, reduction.size, reduction.size)
        build_kernel = build_linear_kernel if reduction.method == 'linear' else build_area_kernel
        self._kernel, tables = build_kernel(reduction)
        self._tables = tuple(tables)  # A plain tuple unpacks faster.

    def __call__(self, frame: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        if not isinstance(frame, np.ndarray):
            raise InputError(
                f'the frame is a {type(frame).__name__}; pass a numpy array of '
                f'{describe_frame(self._frame_shape, self._dtype)}.'
            )
        # The kernels have no bounds checks, so their memory safety depends on these checks.
        if frame.shape != self._frame_shape or frame.dtype != self._dtype:
            frame = self._to_native_byte_order(frame)
        if out is None:
            out = np.empty(self._out_shape, np.float32)
        elif out.shape != self._out_shape or out.dtype != np.float32 or not out.flags.c_contiguous:
            raise ValueError(f'out must be a contiguous float32 array of {self._out_shape}')
        self._kernel(np.ascontiguousarray(frame).reshape(len(frame), -1), out, *self._tables)
        return out

    def _to_native_byte_order(self, frame: np.ndarray) -> np.ndarray:
        if frame.shape != self._frame_shape or frame.dtype.newbyteorder('=') != self._dtype:
            raise InputError(
                f'the frame is {describe_frame(frame.shape, frame.dtype)}, but the camera is '
                f'{self._camera}, which gives {describe_frame(self._frame_shape, self._dtype)}; '
                'pass its raw frames, or export the model for this camera.'
            )
        return frame.astype(self._dtype)


def describe_frame(frame_shape: tuple[int, ...], dtype: np.dtype) -> str:
    """As in '1920x1080 uint8': width first, as cameras are named."""
    dimensions = (*frame_shape[1::-1], *frame_shape[2:])
    return f'{"x".join(map(str, dimensions))} {dtype}'
