"""The libraries that can run a graph, and the choice among them."""

import ctypes
import logging
import pkgutil
import sys
from typing import NamedTuple

import numpy as np

from mmpst.errors import InputError, summarize_exception
from mmpst.realtime.backends.base import Backend, BackendFailedError, BackendUnavailableError
from mmpst.realtime.bundle import Bundle
from mmpst.realtime.graph import Graph, Precision

__all__ = ['BACKENDS', 'Backend', 'BackendUnavailableError', 'load_backend', 'open_backend']

logger = logging.getLogger(__name__)

_HINT = 'choose another back end or precision'


class _BackendSpec(NamedTuple):
    class_name: str
    """In the module that has the back end's name."""
    precisions: tuple[Precision, ...]
    packages: str
    uses_gpu: bool = False


# `auto` tries back ends and precisions in this order.
_SPECS = {
    'openvino': _BackendSpec('OpenVINOBackend', ('int8', 'bf16', 'fp32'), 'openvino'),
    'onnxruntime': _BackendSpec('ONNXRuntimeBackend', ('int8', 'fp32'), 'onnxruntime'),
    'cuda': _BackendSpec('CUDABackend', ('fp16', 'fp32'), 'torch onnx2torch onnxslim', True),
    'tensorrt': _BackendSpec('TensorRTBackend', ('fp16', 'fp32'), 'tensorrt', True),
}
BACKENDS = {name: spec.precisions for name, spec in _SPECS.items()}
GPU_BACKENDS = tuple(name for name, spec in _SPECS.items() if spec.uses_gpu)


def has_nvidia_driver() -> bool:
    try:
        ctypes.CDLL('nvcuda.dll' if sys.platform == 'win32' else 'libcuda.so.1')
    except OSError:
        return False
    return True


def load_backend(name: str, graph: Graph, batch: int = 1) -> Backend:
    """Imports a back end's library and loads `graph`. Its outputs are not verified."""
    spec = _SPECS[name]
    if spec.uses_gpu and not has_nvidia_driver():
        raise BackendUnavailableError('this machine has no NVIDIA driver')
    library = name
    try:
        backend_class = pkgutil.resolve_name(f'{__name__}.{name}:{spec.class_name}')
        library = backend_class.describe_library()
        return backend_class(graph, batch)
    except ModuleNotFoundError as error:
        raise BackendUnavailableError(f'{error} (`pip install {spec.packages}`)') from None
    except Exception as error:  # Each library has its own exceptions, and `auto` must continue.
        if type(error) is BackendUnavailableError:
            raise
        raise BackendFailedError(f'{summarize_exception(error)} ({library})') from error


def open_backend(
    bundle: Bundle, name: str = 'auto', precision: str = 'auto', batch: int = 1
) -> Backend:
    """Returns the first allowed back end and precision that reproduces the reference outputs.

    Each fallback is logged as a warning, except from a precision that the hardware lacks.

    Raises:
        InputError: None runs. Its `__cause__` is the BackendUnavailableError that it reports.
    """
    if name != 'auto' and name not in BACKENDS:
        raise InputError(f'unknown back end {name!r}; use auto, {", ".join(BACKENDS)}.')
    if precision != 'auto':
        bundle.get_graph(precision)  # type: ignore[arg-type]  # Raises if the bundle lacks it.
    candidates = [
        (candidate_name, candidate_precision)
        for candidate_name, precisions in BACKENDS.items()
        for candidate_precision in precisions
        if name in ('auto', candidate_name)
        and precision in ('auto', candidate_precision)
        and candidate_precision in bundle.manifest.precisions
    ]
    if not candidates:
        raise InputError(f'{bundle.path}: {name} does not run {precision}; {_HINT}.')
    errors: list[tuple[str, str, BackendUnavailableError]] = []
    for candidate_name, candidate_precision in candidates:
        try:
            backend = load_backend(candidate_name, bundle.get_graph(candidate_precision), batch)
            _check_reference_outputs(backend, bundle)
        except BackendUnavailableError as error:
            message = f'{candidate_name} cannot run it in {candidate_precision}: {error}'
            errors.append((candidate_name, f'{bundle.path}: {message}', error))
            continue
        for skipped_name, message, cause in errors:
            if skipped_name != backend.name or isinstance(cause, BackendFailedError):
                logger.warning('%s; using %s instead.', message, backend)
        return backend
    # The first that failed, or else the first that is absent.
    _, message, cause = min(errors, key=lambda entry: not isinstance(entry[2], BackendFailedError))
    raise InputError(f'{message}; {_HINT}.') from cause


def _check_reference_outputs(backend: Backend, bundle: Bundle) -> None:
    reference = bundle.load_reference()
    library = backend.describe_library()
    try:
        outputs = backend.infer(reference.image, reference.exposure_ms)
    except Exception as error:  # As in load_backend.
        raise BackendFailedError(f'{summarize_exception(error)} ({library})') from error
    rms_errors = np.sqrt(np.square(outputs - reference.outputs, dtype=np.float64).mean(axis=0))
    ratios = rms_errors / bundle.manifest.precisions[backend.precision].tolerance
    # By target, so that one of the outline's many columns cannot fail by chance.
    blocks = (ratios[o.index : o.index + o.size] for o in bundle.manifest.outputs)
    ratio = np.max([np.sqrt(np.square(block).mean()) for block in blocks])
    if not ratio <= 1:  # True for NaN too.
        raise BackendFailedError(
            f'its outputs differ from the reference by {ratio:.2g} times the tolerance ({library})'
        )
