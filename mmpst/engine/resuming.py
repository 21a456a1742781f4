"""Resuming: each setting of the config is either applied, or must be as the run began with it."""

import ast
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mmengine.config import Config

from mmpst.datasets.synthetic import complete_simulate_settings
from mmpst.datasets.transforms import DEFAULT_PIPELINE
from mmpst.engine.work_directory import LAST_CHECKPOINT, find_last_checkpoint, list_checkpoints
from mmpst.errors import InputError
from mmpst.files import PathLike
from mmpst.models.checkpoint import read_checkpoint, read_record
from mmpst.models.migration import migrate_config

DATA_ROOT_KEY, MAX_EPOCHS_KEY = 'train_dataloader.dataset.data_root', 'train_cfg.max_epochs'
RUN_ARGUMENTS_KEY = 'run_arguments'
"""In the message hub: `init`, and the values of the two keys above before any override."""
_LEARNING_RATE_KEY = 'optim_wrapper.optimizer.lr'
# The checkpoint's state overrides these sections or depends on them. All others are applied.
_FIXED_SECTIONS = (
    'model',
    'optim_wrapper',
    'param_scheduler',
    'auto_scale_lr',
    'init_lr_mult',
    'randomness',
    'train_cfg',
    'train_dataloader',
    'load_from',
)
# Prefixes of the keys in those sections that are applied, or that DataCardHook compares by effect.
_EXEMPT_KEYS = (
    MAX_EPOCHS_KEY,
    'train_cfg.val_',
    'train_cfg.dynamic_intervals',
    'train_dataloader.dataset.',
    'train_dataloader.num_workers',
    'train_dataloader.persistent_workers',
    'train_dataloader.pin_memory',
    'train_dataloader.prefetch_factor',
)


def find_resume_checkpoint(cfg: Config, work_dir: Path, resume: bool) -> Path | None:
    """None for a new run, which must not replace a trained model."""
    has_checkpoints = bool(list_checkpoints(work_dir))
    if cfg.get('resume') and cfg.get('load_from'):
        named = Path(cfg.load_from)
        if not has_checkpoints or named.resolve().parent == work_dir.resolve():
            return named
    elif cfg.get('resume'):
        resume = True
    if has_checkpoints and not resume:
        raise InputError(
            f'{work_dir}: already holds a trained model; pass `resume` to continue its run, '
            'or name another `work_dir`.'
        )
    path = find_last_checkpoint(work_dir) if resume else None
    if has_checkpoints and path is None:
        raise InputError(
            f'{work_dir}: has no {LAST_CHECKPOINT} to resume from; name another `work_dir`, '
            f'with `init` {work_dir} to keep its weights.'
        )
    return path


def get_run_arguments(cfg: Config, init: PathLike | None) -> dict[str, Any]:
    """The value of RUN_ARGUMENTS_KEY, for a config that has no overrides yet."""
    settings = dict(_flatten_settings(cfg.to_dict()))
    data_root = settings.get(DATA_ROOT_KEY)
    return {
        DATA_ROOT_KEY: data_root and str(data_root),
        MAX_EPOCHS_KEY: settings.get(MAX_EPOCHS_KEY),
        'init': None if init is None else str(init),
    }


def make_resume_error(
    work_dir: PathLike, setting: str, actual: object, expected: object
) -> InputError:
    return InputError(
        f'cannot resume {work_dir}: {setting} is {actual!r}, but the run began with {expected!r}; '
        f'restore it, or name a new `work_dir` with `init` {work_dir} to keep the weights.'
    )


class InterruptedRun:
    """The settings that a checkpoint's run began with."""

    def __init__(self, path: Path) -> None:
        checkpoint = read_checkpoint(path)
        self._path, self._record = path, read_record(checkpoint, path)
        self.card = self._record.card
        if 'message_hub' not in checkpoint or 'optimizer' not in checkpoint:
            raise InputError(
                f'{path}: has no optimiser state to resume from; give it as `init` instead.'
            )
        self._settings = _parse_settings(checkpoint['meta'].get('cfg', ''))
        # Version 1 did not store them.
        self._arguments = checkpoint['message_hub']['runtime_info'].get(RUN_ARGUMENTS_KEY)

    def recall_overrides(self, cfg: Config) -> dict[str, Any]:
        """The run's data and epochs as config options, except where `cfg` was edited since."""
        recalled: dict[str, Any] = {DATA_ROOT_KEY: self._record.data_root}
        if self._record.simulate is not None:
            recalled[DATA_ROOT_KEY] = None
            simulate = complete_simulate_settings(self._record.simulate)
            recalled['train_dataloader.dataset.simulator_version'] = simulate.pop(
                'simulator_version'
            )
            if not cfg.train_dataloader.dataset.get('simulate'):
                recalled['train_dataloader.dataset.simulate'] = simulate
        if MAX_EPOCHS_KEY in self._settings:
            recalled[MAX_EPOCHS_KEY] = self._record.epochs
        current = get_run_arguments(cfg, None)
        for key in (DATA_ROOT_KEY, MAX_EPOCHS_KEY):
            original = (self._arguments or current)[key]
            if current[key] not in (original, self._settings.get(key)):
                recalled.pop(key, None)
        return recalled

    def recall_warping(self) -> dict[str, Any]:
        """The settings that `configure_warping` gave the run's dataset."""
        if not self.card.covers_vessel:
            return dict(coverage='interior') if self.card.coverage == 'interior' else {}
        prefix = 'train_dataloader.dataset.'
        warping = {
            key.removeprefix(f'{prefix}warping.'): value
            for key, value in self._settings.items()
            if key.startswith(f'{prefix}warping.')
        }
        return dict(type=self._settings[f'{prefix}type'], warping=warping)

    def check_settings(self, cfg: Config, init: PathLike | None) -> None:
        """Raises InputError for the first setting that has changed and cannot be applied."""
        actual, expected = _parse_settings(cfg.pretty_text), dict(self._settings)
        if actual.get('resume') or expected.get('resume'):
            expected['load_from'] = actual.get('load_from')
        if self._arguments is None:
            # Version 1 stored the learning rate after `init_lr_mult`.
            rate, factor = actual.get(_LEARNING_RATE_KEY), actual.get('init_lr_mult', 1)
            if isinstance(rate, float) and expected.get(_LEARNING_RATE_KEY) == rate * factor:
                expected[_LEARNING_RATE_KEY] = rate
        elif init is not None and str(init) != self._arguments['init']:
            raise make_resume_error(self._path.parent, '`init`', str(init), self._arguments['init'])
        for key in sorted(actual.keys() | expected.keys()):
            is_fixed = key.split('.')[0] in _FIXED_SECTIONS and not key.startswith(_EXEMPT_KEYS)
            if is_fixed and actual.get(key) != expected.get(key):
                raise make_resume_error(self._path.parent, key, actual.get(key), expected.get(key))


def _parse_settings(config_text: str) -> dict[str, Any]:
    """The values of a dumped config by dotted key. The text is parsed, and never executed."""
    try:
        statements = ast.parse(config_text).body
    except SyntaxError:
        statements = []
    config = {
        ast.unparse(statement.targets[0]): _evaluate_node(statement.value)
        for statement in statements
        if isinstance(statement, ast.Assign)
    }
    migrate_config(config)
    if dataloader := config.get('train_dataloader'):
        # The data card does not describe the pipeline, so move it out of the exempt keys.
        pipeline = dataloader['dataset'].get('pipeline', DEFAULT_PIPELINE)
        dataloader['pipeline'] = list(pipeline)
    return dict(_flatten_settings(config))


def _evaluate_node(node: ast.expr) -> Any:
    match node:
        case ast.Call(func=ast.Name(id='dict'), args=[], keywords=keywords):
            return {keyword.arg: _evaluate_node(keyword.value) for keyword in keywords}
        case ast.Call(func=ast.Name(id='dict'), args=[mapping]):
            return _evaluate_node(mapping)
        case ast.Dict(keys=keys, values=values):
            items = zip(keys, values, strict=True)
            return {key and _evaluate_node(key): _evaluate_node(value) for key, value in items}
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_evaluate_node(item) for item in items]
    try:
        return ast.literal_eval(node)
    except ValueError:
        return ast.unparse(node)


def _flatten_settings(value: Any, key: str = '') -> Iterator[tuple[str, Any]]:
    if isinstance(value, list | tuple) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _flatten_settings(item, f'{key}.{name}' if key else name)
    elif key.endswith('.type') and isinstance(value, str):
        yield key, value.removeprefix('mmpst.')
    elif not key.endswith('._scope_'):
        yield key, value
