"""tools/benchmark.py: converted models through mmdeploy's wrappers, as in the paper's Table 2."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import torch
from mmengine.config import Config
from tabulate import tabulate

from mmpst.benchmark.environment import describe_machine, render_sample_frames
from mmpst.benchmark.timing import Latency, Pipeline, build_estimator_pipeline, measure_interleaved
from mmpst.camera.spec import Camera
from mmpst.deploy.pipeline import build_task
from mmpst.engine.testing import build_unseen_dataset, run_test_loop
from mmpst.files import PathLike
from mmpst.realtime import ShapeEstimator
from mmpst.realtime.graph import INPUT_NAMES, get_graph_file_name
from mmpst.report.scoring import score_predictions
from mmpst.shots.data_directory import find_shot_directories
from mmpst.shots.folder import read_shot


class ConvertedResult(msgspec.Struct):
    bundle: str
    backend: str
    camera: str
    inference_ms: float
    """The median call of mmdeploy's wrapper, on a reduced frame."""
    deployment_ms: float
    """The median call of ShapeEstimator, on a raw frame."""
    mae: dict[str, float]


class ConvertedReport(msgspec.Struct):
    machine: str
    synthetic: bool
    rows: list[ConvertedResult]

    def __str__(self) -> str:
        rows = [
            {
                'Bundle': row.bundle,
                'Back end': row.backend,
                'Camera': row.camera,
                'Inference ms': row.inference_ms,
                'Deployment ms': row.deployment_ms,
                **row.mae,
            }
            for row in self.rows
        ]
        table = tabulate(rows, 'keys', floatfmt='.3f')
        description = 'SYNTHETIC' if self.synthetic else 'unseen'
        return f'{table}\nMAE on {description} shots. {self.machine}'


def measure_converted(
    deploy_cfg: Config, bundles: Sequence[Path], data: PathLike, round_count: int = 6
) -> ConvertedReport:
    """Scores each bundle on the test shots of `data` that it has not seen, and times it."""
    task = build_task(
        deploy_cfg, Config(dict(model={'type': 'ShapeRegressor'}, default_scope='mmpst'))
    )
    data_camera = read_shot(next(iter(find_shot_directories(data).values()))).camera
    pipelines_by_input: dict[tuple[Camera, int], dict[str, Pipeline]] = {}
    estimators, errors, is_synthetic = {}, {}, False
    for path in bundles:
        model = task.build_backend_model([str(path / get_graph_file_name('fp32'))])
        bundle, backend = model.wrapper.bundle, model.wrapper.backend
        # A bundle for 1080p is still scored on the smaller frames that have labels.
        reduction = bundle.card.reduction.rescale_to_camera(data_camera)
        card = msgspec.structs.replace(bundle.card, reduction=reduction)
        dataset = build_unseen_dataset(card, data)
        predicted = run_test_loop(model, card, dataset).predicted
        score = score_predictions(predicted, dataset.labels, card.target_list)
        errors[path] = score.summarize_errors()
        is_synthetic |= any(shot.synthetic for shot in dataset.shots)
        estimators[path] = estimator = ShapeEstimator(path, backend.name, backend.precision)
        pipelines = pipelines_by_input.setdefault((estimator.camera, card.simulator_version), {})
        pipelines[f'inference {path}'] = _build_wrapper_pipeline(model.wrapper)
        pipelines[f'deployment {path}'] = build_estimator_pipeline(estimator)
    latencies: dict[str, Latency] = {}
    for (camera, simulator_version), pipelines in pipelines_by_input.items():
        frames = render_sample_frames(camera, simulator_version)
        latencies |= measure_interleaved(pipelines, frames, round_count)
    rows = [
        ConvertedResult(
            str(path),
            str(estimator.backend),
            str(estimator.camera),
            latencies[f'inference {path}'].p50_ms,
            latencies[f'deployment {path}'].p50_ms,
            errors[path],
        )
        for path, estimator in estimators.items()
    ]
    return ConvertedReport(describe_machine(), is_synthetic, rows)


def _build_wrapper_pipeline(wrapper: Any) -> Pipeline:
    reference = wrapper.bundle.load_reference()
    arrays = zip(INPUT_NAMES, (reference.image, reference.exposure_ms), strict=True)
    inputs = {name: torch.from_numpy(array[:1]).float() for name, array in arrays}
    return lambda _: wrapper(inputs)
