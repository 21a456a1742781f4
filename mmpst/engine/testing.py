"""Evaluates a checkpoint on test shots."""

import contextlib
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config
from mmengine.evaluator import Evaluator
from mmengine.model import BaseModel
from mmengine.registry import DefaultScope

from mmpst.datasets.ccd import CCDDataset, check_camera, get_card_settings
from mmpst.datasets.synthetic import get_data_directory
from mmpst.engine.config import ZOO, load_config, wrap_config_errors
from mmpst.engine.runner import QuietRunner, get_launcher_rank
from mmpst.evaluation import PredictionCollector
from mmpst.files import PathLike
from mmpst.models.checkpoint import LoadedCheckpoint, TrainingRecord, load_checkpoint
from mmpst.plasma.card import DataCard
from mmpst.registry import DATASETS
from mmpst.report.scoring import Score, format_mae_table, score_predictions
from mmpst.shots.data_directory import find_unseen_shots, read_split
from mmpst.shots.identity import has_seen, upgrade_identities

_RUNNER_SECTIONS = (
    'default_hooks',
    'custom_hooks',
    'env_cfg',
    'log_level',
    'log_processor',
    'randomness',
    'visualizer',
)


@dataclass(frozen=True)
class TestResult:
    """The outcome of a test. `str` gives the table that `mmpst test` prints.

    Attributes:
        metrics: The results of the test evaluator, such as `mae/R_cm`.
        predicted: (len(dataset), targets.size), in SI units. In a distributed test, it is empty
            in all processes but the main one.
    """

    dataset: CCDDataset
    card: DataCard
    metrics: dict[str, float]
    predicted: np.ndarray

    @property
    def synthetic(self) -> bool:
        return self.dataset.synthetic

    @property
    def seen_shot_count(self) -> int:
        """Of the shots that influenced the weights. It is 0 unless the config names the shots."""
        return sum(has_seen(self.card, shot) for shot in self.dataset.shots)

    @property
    def score(self) -> Score:
        dataset = self.dataset
        return score_predictions(
            self.predicted,
            dataset.labels,
            dataset.targets,
            shot_index=dataset.shot_index,
            phase=dataset.phase,
        )

    def describe_shots(self) -> str:
        shots = 'SYNTHETIC shots' if self.synthetic else 'shots'
        if seen_count := self.seen_shot_count:
            return f'{shots}, {seen_count} of them SEEN in training or validation'
        return f'unseen {shots}'

    def __str__(self) -> str:
        dataset, score = self.dataset, self.score
        baseline = score.score_constant(self.card.label_mean)
        lines = [
            f'{len(dataset)} frames of {len(dataset.shots)} {self.describe_shots()}; '
            f'{dataset.unlabelled_count} more have no label.',
            format_mae_table({'all frames': score, **score.by_phase, 'always the mean': baseline}),
        ]
        lines += [f'{k}: {v}' for k, v in self.metrics.items() if not k.startswith('mae/')]
        return '\n'.join(lines)


def evaluate_model(
    checkpoint: PathLike,
    data: PathLike | None = None,
    *,
    config: PathLike | Config | None = None,
    cfg_options: dict[str, Any] | None = None,
    work_dir: PathLike | None = None,
    launcher: str = 'none',
) -> TestResult:
    """Measures a model's errors on shots that it has not seen, as `mmpst test` does.

    The shots are the test shots of split.json, or else all labelled shots, without those that
    the model was trained or validated on. `shots` or another `split` in `test_dataloader.dataset`
    selects exactly those instead.

    Args:
        checkpoint: A work directory or a checkpoint.
        data: A directory of shot directories; by default, the config's, or else the one that
            the model was trained on.
        config: Supplies `model`, `test_dataloader`, `test_evaluator`, `test_cfg` and the hooks.
            By default, the model is the checkpoint's, and the rest is that of the zoo's configs.
        cfg_options: Config overrides by dotted key, such as {'test_dataloader.batch_size': 8}.
        work_dir: The directory for mmengine's log; by default, the log is discarded.
        launcher: 'pytorch' under torchrun, or 'slurm' under srun.

    Raises:
        InputError: The checkpoint or the config is invalid, or `data` has no suitable shot.
    """
    get_launcher_rank(launcher)  # Validates the launcher before any work.
    loaded, cfg = _load_model_and_config(checkpoint, config, cfg_options)
    record = loaded.record
    record.card = upgrade_identities(record.card, record.data_root)
    dataset = _build_test_dataset(cfg, record, data)
    return run_test_loop(loaded.model, record.card, dataset, cfg, work_dir, launcher)


def build_unseen_dataset(card: DataCard, data: PathLike) -> CCDDataset:
    return CCDDataset.from_card(card, data, [shot.name for shot in find_unseen_shots(card, data)])


def run_test_loop(
    model: BaseModel,
    card: DataCard,
    dataset: CCDDataset,
    cfg: Config | None = None,
    work_dir: PathLike | None = None,
    launcher: str = 'none',
) -> TestResult:
    """Runs mmengine's test loop on a model in memory, with the test settings of `cfg`."""
    cfg = _load_default_config() if cfg is None else cfg
    collector = PredictionCollector()
    with contextlib.ExitStack() as stack:
        with wrap_config_errors(cfg.filename):
            runner = QuietRunner(
                model,
                str(work_dir or stack.enter_context(tempfile.TemporaryDirectory())),
                test_dataloader={**cfg.test_dataloader, 'dataset': dataset},
                test_cfg=dict(cfg.get('test_cfg') or {}),
                test_evaluator=cfg.test_evaluator,
                launcher=launcher,
                default_scope='mmpst',
                cfg=dict(model_wrapper_cfg=dict(type='mmpst.AnyDeviceDDP')),
                **{section: cfg[section] for section in _RUNNER_SECTIONS if section in cfg},
            )
            evaluator: Evaluator = runner.test_evaluator
        evaluator.metrics.append(collector)
        metrics = runner.test()
    return TestResult(dataset, card, metrics, collector.predicted)


def _load_default_config() -> Config:
    return load_config(ZOO / '_base_' / 'data.py')


def _load_model_and_config(
    checkpoint: PathLike, config: PathLike | Config | None, cfg_options: dict[str, Any] | None
) -> tuple[LoadedCheckpoint, Config]:
    defaults = _load_default_config()
    if config is None:
        # This also checks that the stored model config is safe to build.
        loaded = load_checkpoint(checkpoint)
        defaults.model = loaded.record.model
        cfg = load_config(defaults, cfg_options)
        if cfg.model == defaults.model:
            return loaded, cfg
    else:
        cfg = load_config(config)
        for section in ('test_dataloader', 'test_evaluator'):
            cfg[section] = cfg.get(section) or defaults[section]
        cfg = load_config(cfg, cfg_options)
    with wrap_config_errors(None if config is None else cfg.filename):
        return load_checkpoint(checkpoint, cfg.model), cfg


def _build_test_dataset(cfg: Config, record: TrainingRecord, data: PathLike | None) -> CCDDataset:
    """The data card supplies each setting that `test_dataloader.dataset` does not state."""
    card = record.card
    settings = {k: v for k, v in cfg.test_dataloader.dataset.items() if v is not None}
    if data is None:
        training = (cfg.get('train_dataloader') or {}).get('dataset', {})
        data = settings.get('data_root') or training.get('data_root')
    if data is None:
        simulate = record.simulate
        if 'simulate' in settings:
            simulate = {**(simulate or {}), **settings['simulate']}
        data = get_data_directory(record.data_root, simulate)
    split = settings.setdefault('split', 'test')
    if 'shots' not in settings:
        if split == 'test':
            settings['shots'] = [shot.name for shot in find_unseen_shots(card, data)]
        else:
            settings['shots'] = read_split(data).get(split, [])
    if isinstance(settings['shots'], list) and settings['shots']:
        check_camera(card, data, str(settings['shots'][0]))
    with wrap_config_errors(cfg.filename), DefaultScope.overwrite_default_scope('mmpst'):
        dataset = DATASETS.build(get_card_settings(card) | settings | dict(data_root=Path(data)))
    dataset.check_compatible(card)
    return dataset
