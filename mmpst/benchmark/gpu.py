"""`mmpst benchmark gpu`, which `make gpu-check` runs: every GPU path in one command."""

import tempfile
import time
from functools import partial
from pathlib import Path

import cv2
import msgspec
import torch

from mmpst.benchmark.backends import BackendReport, measure_backends
from mmpst.benchmark.baselines import build_gpu_baseline
from mmpst.benchmark.environment import FULL_HD, describe_machine
from mmpst.deploy.export import export_bundle
from mmpst.engine.training import train_model
from mmpst.errors import InputError, summarize_exception
from mmpst.realtime.backends import GPU_BACKENDS
from mmpst.realtime.bundle import Bundle

_EPOCH_COUNT = 3
# Warping runs on the CPU, and would only make the check longer.
_TRAINING_OPTIONS = {
    'train_dataloader.dataset.simulate': dict(shots=60, frames=32),
    'warping': None,
}


class TrainingResult(msgspec.Struct):
    duration_s: float
    """Including the simulation of its shots."""
    peak_gpu_memory_mb: float


class GPUReport(msgspec.Struct):
    machine: str
    training: TrainingResult | None = None
    backends: BackendReport | None = None
    problems: list[str] = []

    def __str__(self) -> str:
        lines = [self.machine]
        if self.training:
            lines.append(
                f'Trained pst_nano for {_EPOCH_COUNT} epochs in {self.training.duration_s:.0f} s, '
                f'with {self.training.peak_gpu_memory_mb:.0f} MB of GPU memory, and exported it.'
            )
        if self.backends:
            lines.append(str(self.backends))
        return '\n'.join([*lines, *([f'FAILED: {text}' for text in self.problems] or ['PASSED'])])


def check_gpu(bundle_path: Path | None = None, round_count: int = 20) -> GPUReport:
    """Trains on the GPU, then checks and times `bundle_path`, or else the trained model."""
    bundle = Bundle(bundle_path) if bundle_path else None
    if not torch.cuda.is_available():
        raise InputError(
            f'torch {torch.__version__} finds no NVIDIA GPU; check the driver with nvidia-smi, '
            'or run `mmpst benchmark backends` for the CPU alone.'
        )
    gpu_name = torch.cuda.get_device_name()
    report = GPUReport(f'{gpu_name}, torch {torch.__version__}; {describe_machine()}')
    with tempfile.TemporaryDirectory() as directory:
        try:
            report.training, trained_bundle = _train_and_export(Path(directory))
            bundle = bundle or trained_bundle
        except Exception as error:  # A control PC's back ends are still worth checking.
            if bundle is None:
                raise
            report.problems.append(f'training: {summarize_exception(error)}')
    cv2.setNumThreads(1)
    build_baseline = partial(build_gpu_baseline, bundle.card.reduction.camera)
    report.backends = measure_backends(bundle, round_count, build_baseline)
    if report.training and not report.training.peak_gpu_memory_mb:
        report.problems.append('training did not use the GPU')
    report.problems += [report.backends.failures[name] for name in report.backends.broken]
    if not any(name.startswith(GPU_BACKENDS) for name in report.backends.results):
        report.problems.append('no GPU back end ran')
    return report


def _train_and_export(directory: Path) -> tuple[TrainingResult, Bundle]:
    """Export refuses a model that is no better than a constant, which checks the training."""
    start_s = time.perf_counter()
    checkpoint = train_model(
        'pst_nano', None, directory / 'run', _EPOCH_COUNT, 'pst_nano', cfg_options=_TRAINING_OPTIONS
    )
    result = TrainingResult(time.perf_counter() - start_s, torch.cuda.max_memory_allocated() / 1e6)
    return result, export_bundle(checkpoint, directory / 'bundle', camera=FULL_HD)
