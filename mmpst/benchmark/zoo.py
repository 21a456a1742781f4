"""`mmpst benchmark zoo`: train and measure the models that have no metrics yet."""

import logging
import multiprocessing
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch

from mmpst.benchmark.environment import (
    FULL_HD,
    LEGACY_SIMULATOR_VERSION,
    describe_machine,
    render_sample_frames,
)
from mmpst.benchmark.protocol import RunManifest, prepare_manifest, search_and_train
from mmpst.benchmark.reference import REFERENCE_SHA256, compute_checksum, get_reference_data
from mmpst.benchmark.timing import build_estimator_pipeline, measure_interleaved
from mmpst.benchmark.zoo_metrics import (
    METRICS_NAME,
    PUBLISHED_DIRECTORY,
    DeployedLatency,
    TrainingProtocol,
    ZooMetrics,
    read_metrics,
    write_metrics,
)
from mmpst.benchmark.zoo_models import TEACHER_NAME, ZooModel, load_zoo_models
from mmpst.benchmark.zoo_scoring import measure_model
from mmpst.deploy.export import export_bundle
from mmpst.errors import InputError
from mmpst.files import PathLike
from mmpst.models.checkpoint import load_checkpoint
from mmpst.outputs import check_output
from mmpst.parallel import get_cpu_count
from mmpst.realtime import ShapeEstimator
from mmpst.realtime.bundle import BUNDLE_DIRECTORY

_BUNDLE_NAME = 'bundle'
_DEFAULT_PROTOCOL = TrainingProtocol()
logger = logging.getLogger(__name__)

type _Job = list[tuple[str, RunManifest]]
"""The config sources that one process trains, in order."""


def run_zoo(
    root: Path,
    sources: Sequence[PathLike] = (),
    data: Path | None = None,
    protocol: TrainingProtocol = _DEFAULT_PROTOCOL,
) -> dict[str, ZooMetrics]:
    """Measures each of `sources` that has no metrics in `root`.

    Args:
        root: Holds one work directory per model.
        sources: Zoo names and paths of configs; by default, the whole zoo.
        data: By default, the frozen benchmark's shots.

    Returns:
        The metrics of `sources`, and of the other zoo models in `root`. A zoo model that has none
        there gets its published metrics, if those are for the same shots and protocol.
    """
    zoo = load_zoo_models()
    requested = _load_models(sources) if sources else zoo
    models = zoo | requested
    results = _read_results(root, models)
    if unmeasured := [model for name, model in requested.items() if name not in results]:
        _measure_models(unmeasured, root, data, protocol, results)
        results = _read_results(root, models)
    _measure_latencies(root, {name: results[name] for name in requested})
    return _read_comparable_baselines(zoo, next(iter(results.values()))) | results


def _load_models(sources: Sequence[PathLike]) -> dict[str, ZooModel]:
    models: dict[str, ZooModel] = {}
    for model in map(ZooModel.from_source, sources):
        if (other := models.setdefault(model.name, model)).source != model.source:
            raise InputError(f'{model.source}: has the same name as {other.source}; rename one.')
    return models


def _read_results(root: Path, models: dict[str, ZooModel]) -> dict[str, ZooMetrics]:
    results = {name: metrics for name in models if (metrics := read_metrics(root / name))}
    for name, metrics in results.items():
        if metrics.config_hash != models[name].compute_config_hash():
            raise InputError(
                f'{root / name}: was not measured with the current config of {name}; '
                'remove that directory to measure it again.'
            )
    if results:
        first = next(iter(results.values()))
        _check_comparable(root, results, first.data_sha256, first.protocol)
    return results


def _check_comparable(
    root: Path, results: dict[str, ZooMetrics], data_sha256: str, protocol: TrainingProtocol
) -> None:
    for name, metrics in results.items():
        if (metrics.data_sha256, metrics.protocol) != (data_sha256, protocol):
            raise InputError(
                f'{root / name / METRICS_NAME}: was measured on other shots or another schedule, '
                'so it is not comparable; name another `work_dir` to train every model here.'
            )


def _read_comparable_baselines(
    zoo: dict[str, ZooModel], measured: ZooMetrics
) -> dict[str, ZooMetrics]:
    return {
        name: metrics
        for name, model in zoo.items()
        if (metrics := read_metrics(PUBLISHED_DIRECTORY / name))
        and (metrics.data_sha256, metrics.protocol) == (measured.data_sha256, measured.protocol)
        and metrics.config_hash == model.compute_config_hash()
    }


def _measure_models(
    models: list[ZooModel],
    root: Path,
    data: Path | None,
    protocol: TrainingProtocol,
    results: dict[str, ZooMetrics],
) -> None:
    data_directory = data or get_reference_data()
    data_sha256 = compute_checksum(data_directory)
    if data is None and data_sha256 != REFERENCE_SHA256:
        logger.warning('The simulator rounds differently here: these are not the frozen shots.')
    _check_comparable(root, results, data_sha256, protocol)
    jobs: list[_Job] = []
    for group in _group_models(models):
        jobs.append([])
        for model in group:
            manifest = prepare_manifest(root / model.name, model, data_sha256, protocol)
            check_output(root / model.name / _BUNDLE_NAME, BUNDLE_DIRECTORY)
            jobs[-1].append((model.source, manifest))
    # One single-threaded model per core is faster than all cores on one model. Unlike an executor,
    # a pool terminates its running jobs on Ctrl-C.
    with multiprocessing.get_context('spawn').Pool(min(get_cpu_count(), len(jobs))) as pool:
        list(pool.imap_unordered(partial(_run_job, data=data_directory, root=root), jobs))


def _group_models(models: list[ZooModel]) -> list[list[ZooModel]]:
    """One group per process, the slowest first. Students follow their teacher in one group."""
    groups = []
    if students := [model for model in models if model.uses_zoo_teacher]:
        groups.append([ZooModel.from_source(TEACHER_NAME), *students])
    grouped_names = {model.name for group in groups for model in group}
    others = [model for model in models if model.name not in grouped_names]
    others.sort(key=lambda model: model.name.startswith('pst_tiny'))
    return groups + [[model] for model in others]


def _run_job(job: _Job, data: Path, root: Path) -> None:
    torch.set_num_threads(1)
    warnings.simplefilter('ignore')  # A spawned process does not inherit the CLI's filters.
    logging.getLogger('mmpst').setLevel(logging.INFO)
    for source, manifest in job:
        model = ZooModel.from_source(source)
        work_dir = root / model.name
        logging.basicConfig(format=f'{model.name}: %(message)s', force=True)
        search_and_train(model, data, root, manifest)
        # A teacher with metrics is trained only for its checkpoint.
        if read_metrics(work_dir) is not None:
            continue
        checkpoint = load_checkpoint(work_dir, model.cfg.model)
        metrics = measure_model(model, checkpoint, data, manifest)
        try:
            export_bundle(work_dir, work_dir / _BUNDLE_NAME, camera=FULL_HD, config=source)
        except InputError as error:
            logger.warning('It has no latency, as export failed: %s', error)
        write_metrics(work_dir, metrics)


def _measure_latencies(root: Path, results: dict[str, ZooMetrics]) -> None:
    """Times the bundles that have no latency yet. It runs after all training, on an idle CPU."""
    paths = {name: root / name / _BUNDLE_NAME for name in results if results[name].deployed is None}
    fastest = {name: ShapeEstimator(path) for name, path in paths.items() if path.is_dir()}
    if not fastest:
        return
    logger.info('Timing %s.', ', '.join(fastest))
    fp32 = {f'{name} fp32': ShapeEstimator(paths[name], 'onnxruntime', 'fp32') for name in fastest}
    pipelines = {
        name: build_estimator_pipeline(estimator) for name, estimator in (fastest | fp32).items()
    }
    frames = render_sample_frames(FULL_HD, LEGACY_SIMULATOR_VERSION)
    latencies = measure_interleaved(pipelines, frames, round_count=6)
    for name, estimator in fastest.items():
        results[name].deployed = DeployedLatency(
            latencies[f'{name} fp32'].p50_ms,
            latencies[name].p50_ms,
            str(estimator.backend),
            describe_machine(),
        )
        write_metrics(root / name, results[name])
