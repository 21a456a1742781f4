"""`mmpst benchmark backends`: check and time a bundle on every back end and precision.

This module runs on the control PC, so it must not import OpenMMLab, tabulate or the simulator.
"""

from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path

import msgspec
import numpy as np

from mmpst.benchmark.timing import (
    DISTINCT_FRAME_COUNT,
    Latency,
    Pipeline,
    build_estimator_pipeline,
    measure_interleaved,
)
from mmpst.errors import InputError
from mmpst.realtime import ShapeEstimator
from mmpst.realtime.backends import BACKENDS, GPU_BACKENDS, Backend
from mmpst.realtime.backends.base import BackendFailedError
from mmpst.realtime.bundle import Bundle, open_bundle


class BackendResult(msgspec.Struct):
    max_deviation_cm: float = msgspec.field(name='worst_cm')
    """The largest difference from torch in any length, on the reference frames."""
    call: Latency
    network: Latency


class BackendReport(msgspec.Struct):
    camera: str
    results: dict[str, BackendResult] = msgspec.field(name='ran')
    failures: dict[str, str] = msgspec.field(name='failed')
    """Why each other combination did not run."""
    broken: list[str]
    """Those of `failures` whose library, hardware and graph are all present."""
    baselines: dict[str, Latency]

    def __str__(self) -> str:
        header = 'from torch, cm   call p50 ms   call p99 ms   network p50 ms   good'
        lines = [f'{self.camera:<22} {header}']
        lines += [
            f'{name:<22}{result.max_deviation_cm:>15.4f}{_format_latency(result.call)}'
            f'{result.network.p50_ms:>17.3f}{result.call.good_fraction:>7.0%}'
            for name, result in self.results.items()
        ]
        lines += [f'{name:<37}{_format_latency(value)}' for name, value in self.baselines.items()]
        lines += [f'{name:<22} {cause}' for name, cause in self.failures.items()]
        return '\n'.join(lines)


def _format_latency(latency: Latency) -> str:
    return f'{latency.p50_ms:>14.3f}{latency.p99_ms:>14.3f}'


def measure_backends(
    bundle: Path | Bundle,
    round_count: int = 20,
    build_gpu_baseline: Callable[[str], Pipeline] | None = None,
) -> BackendReport:
    """`build_gpu_baseline` takes the name of each GPU back end that runs."""
    bundle = open_bundle(bundle)
    pipelines: dict[str, Pipeline] = {}
    baselines: dict[str, Pipeline] = {}
    deviations_cm, failures, broken = {}, {}, []
    for backend_name, precisions in BACKENDS.items():
        for precision in precisions:
            name = f'{backend_name} {precision}'
            try:
                estimator = ShapeEstimator(bundle, backend_name, precision)
            except InputError as error:
                failures[name] = str(error).removeprefix(f'{bundle.path}: ').rpartition('; ')[0]
                if isinstance(error.__cause__, BackendFailedError):
                    broken.append(name)
                continue
            deviations_cm[name] = _measure_deviation_cm(estimator.backend, bundle)
            pipelines[name] = build_estimator_pipeline(estimator)
            pipelines[f'{name} network'] = _build_network_pipeline(estimator.backend)
        has_run = any(name.startswith(backend_name) for name in deviations_cm)
        if build_gpu_baseline and has_run and backend_name in GPU_BACKENDS:
            baselines[f'OpenCV, ResNet18 in {backend_name} fp16'] = build_gpu_baseline(backend_name)
    frames = build_reference_frames(bundle)
    latencies = measure_interleaved(pipelines | baselines, frames, round_count)
    results = {
        name: BackendResult(deviation_cm, latencies[name], latencies[f'{name} network'])
        for name, deviation_cm in deviations_cm.items()
    }
    baseline_latencies = {name: latencies[name] for name in baselines}
    camera = bundle.card.reduction.camera
    return BackendReport(str(camera), results, failures, broken, baseline_latencies)


def build_reference_frames(bundle: Bundle) -> list[np.ndarray]:
    """Raw frames of the model's own machine: its reference images, upsampled, with a dither."""
    reduction, rng = bundle.card.reduction, np.random.default_rng(0)
    camera, (left, top, width, height) = reduction.camera, reduction.crop
    y, x = np.ogrid[: camera.height, : camera.width]
    rows = np.clip((y - top) * reduction.size // height, 0, reduction.size - 1)
    columns = np.clip((x - left) * reduction.size // width, 0, reduction.size - 1)
    channels: np.ndarray = np.zeros(1, int)
    if camera.format.cell:
        channels = np.reshape(camera.format.cell, (2, 2))[y % 2, x % 2]
    elif camera.format.layout == 'RGB':
        channels, rows, columns = np.arange(3), rows[..., None], columns[..., None]
    indices = np.ravel_multi_index((channels, rows, columns), (3, reduction.size, reduction.size))
    frames = []
    for image in islice(cycle(bundle.load_reference().image), DISTINCT_FRAME_COUNT):
        codes = image[-3:].astype(np.float64) * camera.format.full_scale
        frames.append((codes + rng.random(codes.shape)).astype(camera.format.dtype).take(indices))
    return frames


def _measure_deviation_cm(backend: Backend, bundle: Bundle) -> float:
    image, exposure_ms, expected = bundle.load_reference()
    deviations = np.abs(backend.infer(image, exposure_ms) - expected)[:, bundle.layout.values]
    targets = bundle.card.target_list
    lengths = (target for target in targets if target.unit == 'm')
    return 100 * max(float(deviations[:, targets.slices[length.name]].max()) for length in lengths)


def _build_network_pipeline(backend: Backend) -> Pipeline:
    return lambda _: backend.run()
