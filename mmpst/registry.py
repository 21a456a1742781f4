"""mmpst's registries, children of mmengine's. Importing this module installs the plugin."""

import mmengine.registry as root
from mmengine.config import config
from mmengine.config.utils import _get_package_and_cfg_path
from mmengine.registry import Registry

from mmpst.compatibility import patch_mmengine

patch_mmengine()


def _resolve_base_config(base: str) -> tuple[str, str]:
    """Lets a config anywhere inherit with `_base_ = 'mmpst::pst_tiny.py'`.

    mmengine accepts only the packages that it lists, and only configs in a subdirectory.
    """
    package, _, name = base.partition('::')
    return (package, name) if package == 'mmpst' else _get_package_and_cfg_path(base)


config._get_package_and_cfg_path = _resolve_base_config


def _create_registry(parent: Registry, location: str) -> Registry:
    return Registry(parent.name, parent=parent, scope='mmpst', locations=[location])


DATASETS = _create_registry(root.DATASETS, 'mmpst.datasets')
TRANSFORMS = _create_registry(root.TRANSFORMS, 'mmpst.datasets')
MODELS = _create_registry(root.MODELS, 'mmpst.models')
METRICS = _create_registry(root.METRICS, 'mmpst.evaluation')
VISUALIZERS = _create_registry(root.VISUALIZERS, 'mmpst.visualization')
HOOKS = _create_registry(root.HOOKS, 'mmpst.engine')
MODEL_WRAPPERS = _create_registry(root.MODEL_WRAPPERS, 'mmpst.engine')
OPTIM_WRAPPERS = _create_registry(root.OPTIM_WRAPPERS, 'mmpst.engine')
OPTIM_WRAPPER_CONSTRUCTORS = _create_registry(root.OPTIM_WRAPPER_CONSTRUCTORS, 'mmpst.engine')
OPTIMIZERS = _create_registry(root.OPTIMIZERS, 'mmpst.engine')
LOOPS = _create_registry(root.LOOPS, 'mmpst.engine')
