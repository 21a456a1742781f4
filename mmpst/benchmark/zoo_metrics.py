"""A benchmarked model's metrics.json, from which the tables and figures are generated."""

from pathlib import Path

import msgspec
import numpy as np

from mmpst.atomic import atomic_file
from mmpst.files import read_json
from mmpst.report.metrics import bootstrap_mae

METRICS_NAME = 'metrics.json'
PUBLISHED_DIRECTORY = Path(__file__).parent / 'published'
"""The metrics of docs/zoo_results.md. In the checkout, it links to work_dirs/zoo."""


class TrainingProtocol(msgspec.Struct, frozen=True):
    epochs: int = 7
    rates: tuple[float, ...] = (4e-4, 1.3e-3, 4e-3)
    """Each learning rate is tried for one epoch on every second training shot."""


class Trial(msgspec.Struct):
    rate: float
    validation_error: float | None
    """None if training diverged."""
    cpu_seconds: float


class Trace(msgspec.Struct):
    """R against time in the first test shot, for Figure 10."""

    time_s: list[float]
    label: list[float]
    clean: list[float]
    brightened: list[float]


class DeployedLatency(msgspec.Struct):
    """The median latency of ShapeEstimator on a 1080p BayerGB8 frame, on one core."""

    onnxruntime_fp32_ms: float
    fastest_ms: float
    fastest_backend: str = msgspec.field(name='fastest')
    machine: str


class ZooMetrics(msgspec.Struct):
    """Errors are of the six shape parameters, in SI units, on the test shots."""

    data_sha256: str
    protocol: TrainingProtocol
    epochs: int
    trials: list[Trial]
    """Empty for a config with a frame budget, which keeps its schedule."""
    rate: float
    training_cpu_seconds: float
    parameters: int
    macs: int
    shot_mae: list[list[float]]
    shot_frames: list[int]
    phase_mae: dict[str, list[float]]
    perturbed_mae: dict[str, list[float]]
    baseline_mae: list[float] = msgspec.field(name='mean_answer_mae')
    """Of always predicting the mean training label."""
    trace: Trace
    deployed: DeployedLatency | None = None
    config_hash: str | None = None
    """`ZooModel.compute_config_hash` at training time; version 1 did not record it."""

    @property
    def mae(self) -> np.ndarray:
        return np.average(self.shot_mae, axis=0, weights=self.shot_frames)

    @property
    def resampled_mae(self) -> np.ndarray:
        return bootstrap_mae(np.array(self.shot_mae), np.array(self.shot_frames))


def write_metrics(work_dir: Path, metrics: ZooMetrics) -> None:
    with atomic_file(work_dir / METRICS_NAME) as temporary_path:
        temporary_path.write_bytes(msgspec.json.encode(metrics) + b'\n')


def read_metrics(work_dir: Path) -> ZooMetrics | None:
    """None if there is no metrics.json. One that the benchmark did not write is an error."""
    path = work_dir / METRICS_NAME
    if not path.exists():
        return None
    return read_json(path, ZooMetrics, 'name another `work_dir`, or remove it to measure again')
