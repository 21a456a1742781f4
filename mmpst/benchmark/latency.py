"""`mmpst benchmark latency`: from a raw 1080p frame to a prediction, on one core."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path

import cv2
import msgspec
import numpy as np
from tabulate import tabulate

from mmpst.benchmark.baselines import OFF_THE_SHELF, build_baselines
from mmpst.benchmark.environment import (
    FULL_HD,
    FULL_HD_10_BIT,
    describe_machine,
    render_sample_frames,
)
from mmpst.benchmark.timing import (
    DISTINCT_FRAME_COUNT,
    Latency,
    Pipeline,
    build_estimator_pipeline,
    measure_interleaved,
    read_every_pixel,
    vary_frame,
)
from mmpst.camera.spec import Camera
from mmpst.datasets.synthetic import get_synthetic_data
from mmpst.deploy.export import export_bundle
from mmpst.engine.training import train_model
from mmpst.errors import InputError
from mmpst.realtime import ShapeEstimator
from mmpst.simulation.campaign import Campaign

logger = logging.getLogger(__name__)

# Export refuses a model that is no better than a constant.
_DEFAULT_EPOCHS = 3
# `reduce` may read only a quarter of each frame, and those parts must not fit into the CPU cache.
_FRAME_COPY_COUNT = 4


class CameraReport(msgspec.Struct):
    pipelines: dict[str, Latency]
    stages: dict[str, Latency]
    speedups: dict[str, float]
    """The off-the-shelf pipeline's median latency divided by each pipeline's."""


class LatencyReport(msgspec.Struct):
    machine: str
    cameras: dict[str, CameraReport]

    def __str__(self) -> str:
        tables = []
        for camera, report in self.cameras.items():
            rows = [
                (name, *msgspec.structs.astuple(latency), report.speedups.get(name))
                for name, latency in (report.pipelines | report.stages).items()
            ]
            title = f'{camera} to prediction, one core'
            header = (title, 'p50 ms', 'p99', 'p99.9', 'good', 'speed-up')
            tables.append(tabulate(rows, header, floatfmt=('', '.3f', '.3f', '.3f', '.0%', '.2f')))
        return '\n\n'.join([*tables, self.machine])


def measure_latency(bundles: Sequence[Path] = (), round_count: int = 60) -> LatencyReport:
    if round_count < 1:
        raise InputError(f'`round_count` is {round_count}; give 1 or more.')
    estimators = {
        str(path): ShapeEstimator(path) for path in bundles
    } or _train_default_estimators()
    by_camera: dict[Camera, dict[str, ShapeEstimator]] = {}
    for name, estimator in estimators.items():
        if estimator.camera not in (FULL_HD, FULL_HD_10_BIT):
            raise InputError(
                f'{name}: is for {estimator.camera}; export it for the camera {FULL_HD}.'
            )
        by_camera.setdefault(estimator.camera, {})[name] = estimator
    cv2.setNumThreads(1)
    reports = {
        str(camera): _benchmark_camera(camera, group, round_count)
        for camera, group in by_camera.items()
    }
    return LatencyReport(describe_machine(), reports)


def _benchmark_camera(
    camera: Camera, estimators: dict[str, ShapeEstimator], round_count: int
) -> CameraReport:
    pipelines: dict[str, Pipeline] = {}
    stages: dict[str, Pipeline] = {}
    cards = {name: estimator.bundle.card for name, estimator in estimators.items()}
    versions = {card.simulator_version for card in cards.values()}
    frames_by_version = {version: _render_frames(camera, version) for version in versions}
    frames_by_pipeline = {}
    for name, estimator in estimators.items():
        outputs = 'six outputs' if cards[name].boundary_spec is None else 'boundary'
        label = f'{name} ({estimator.backend}, {outputs}, all checks)'
        pipelines[label] = build_estimator_pipeline(estimator)
        frames_by_pipeline[label] = frames_by_version[cards[name].simulator_version]
        for stage, call in _build_stages(estimator, frames_by_pipeline[label]).items():
            stages[f'stage of {name}: {stage}'] = call
    stages['floor: reading the frame'] = read_every_pixel
    pipelines |= build_baselines(camera)
    latencies = measure_interleaved(
        pipelines | stages, frames_by_version[max(versions)], round_count, frames_by_pipeline
    )
    return CameraReport(
        {name: latencies[name] for name in pipelines},
        {name: latencies[name] for name in stages},
        {name: latencies[OFF_THE_SHELF].p50_ms / latencies[name].p50_ms for name in pipelines},
    )


def _render_frames(camera: Camera, simulator_version: int) -> list[np.ndarray]:
    frames = []
    for copy_index, frame in product(
        range(_FRAME_COPY_COUNT), render_sample_frames(camera, simulator_version)
    ):
        frames.append(frame.copy())
        vary_frame(frames[-1], copy_index)
    return frames


def _build_stages(estimator: ShapeEstimator, frames: list[np.ndarray]) -> dict[str, Pipeline]:
    """Each stage in isolation. In a full call they are slower: the others evict their data."""
    image, checker = estimator.backend.image[0, -3:], estimator.bundle.create_checker()
    output = estimator.bundle.load_reference().outputs[0]
    images = [estimator.reduce(frame) for frame in frames[:DISTINCT_FRAME_COUNT]]

    def iterate_checks() -> Iterator[object]:
        while True:
            checker.clear_image_history()
            for reduced_frame in images:
                yield checker.check_image(reduced_frame, 1.0), checker.check_output(output)

    checks = iterate_checks()
    return {
        'reduce': lambda frame: estimator.reduce(frame, image),
        'network': lambda _: estimator.backend.run(),
        'checks': lambda _: next(checks),
    }


def _train_default_estimators() -> dict[str, ShapeEstimator]:
    logger.info('No bundle given, so pst_nano is trained briefly, for timing only.')
    data = get_synthetic_data(Campaign(shots=60, frames=32))
    estimators = {}
    for name, options, cameras in (
        ('pst_nano', {}, (FULL_HD, FULL_HD_10_BIT)),
        ('pst_nano with boundary=None', {'boundary': None}, (FULL_HD,)),
    ):
        with tempfile.TemporaryDirectory() as directory:
            checkpoint = train_model(
                'pst_nano',
                data,
                Path(directory, 'run'),
                _DEFAULT_EPOCHS,
                'pst_nano',
                cfg_options=options,
            )
            for camera in cameras:
                bundle = export_bundle(checkpoint, Path(directory, 'bundle'), camera=camera)
                estimators[f'{name}, {camera.format.bits} bits'] = ShapeEstimator(bundle)
    return estimators
