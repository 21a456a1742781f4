"""The models that the benchmark accepts: the zoo's configs, and config files of users."""

import copy
import json
import re
from dataclasses import dataclass
from pathlib import Path

from mmengine.config import Config

from mmpst.engine.config import list_zoo_configs, load_config
from mmpst.errors import InputError
from mmpst.files import PathLike, compute_short_hash

TEACHER_NAME = 'pst_base'
# These do not affect the trained weights, or the benchmark overrides them.
_UNHASHED_KEYS = (
    'work_dir',
    'log_level',
    'log_processor',
    'visualizer',
    'vis_backends',
    'default_hooks',
    'env_cfg',
    'model_wrapper_cfg',
    'test_cfg',
    'test_dataloader',
    'test_evaluator',
)


@dataclass(frozen=True)
class ZooModel:
    """A config with its name in the tables. `source` is a zoo name or the path of a config."""

    name: str
    source: str
    cfg: Config

    @classmethod
    def from_source(cls, source: PathLike) -> ZooModel:
        cfg, name = load_config(source), Path(source).stem
        # The frozen data compare networks and recipes on the same frames.
        cfg.pop('warping', None)
        if name in list_zoo_configs():
            if not Path(cfg.filename).samefile(load_config(name).filename):
                raise InputError(f'{source}: has the name of a zoo model; rename the file.')
            source = name
        if not re.fullmatch(r'\w[\w.+-]*', name):
            raise InputError(f'{source}: rename it with only letters, digits and _ . + -.')
        for key in ('model', 'train_cfg', 'train_dataloader', 'val_dataloader', 'optim_wrapper'):
            if not cfg.get(key):
                raise InputError(
                    f"{source}: has no {key}; inherit one, as in _base_ = 'mmpst::pst_tiny.py'."
                )
        return cls(name, str(source), cfg)

    @property
    def has_frame_budget(self) -> bool:
        """Such a config keeps its schedule and learning rate, which are part of its recipe."""
        return 'frames' in self.cfg.train_cfg

    @property
    def uses_zoo_teacher(self) -> bool:
        distiller = self.cfg.model.get('distiller') or {}
        return distiller.get('teacher') == f'work_dirs/{TEACHER_NAME}'

    def compute_config_hash(self) -> str:
        """Identifies the resolved settings that determine the result, and the teacher's.

        Comments, key order, inheritance and logging settings do not change it.
        """
        cfg = copy.deepcopy(self.cfg)
        if not self.has_frame_budget:
            cfg.optim_wrapper.optimizer.lr = cfg.train_cfg.max_epochs = None
        settings = {key: value for key, value in cfg.to_dict().items() if key not in _UNHASHED_KEYS}
        if self.uses_zoo_teacher:
            settings['teacher_hash'] = ZooModel.from_source(TEACHER_NAME).compute_config_hash()
        return compute_short_hash(
            json.dumps(_drop_default_scope(settings), sort_keys=True, default=str)
        )


def _drop_default_scope(value: object) -> object:
    """Removes the `_scope_` keys that mmengine adds to a base inherited through `mmpst::`."""
    match value:
        case dict():
            items = (item for item in value.items() if item != ('_scope_', 'mmpst'))
            return {key: _drop_default_scope(child) for key, child in items}
        case list() | tuple():
            return list(map(_drop_default_scope, value))
    return value


def load_zoo_models() -> dict[str, ZooModel]:
    """The zoo by name, without the configs that need a real machine's data."""
    models = map(ZooModel.from_source, list_zoo_configs())
    return {
        model.name: model
        for model in models
        if model.cfg.train_dataloader.dataset.data_root is None
    }
