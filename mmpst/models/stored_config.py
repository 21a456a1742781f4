"""Building a model from a checkpoint's config, with no download and no import that it chooses."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mmengine.registry import MODELS as ROOT_MODELS

from mmpst.errors import InputError, require_extra
from mmpst.registry import MODELS

_WEIGHT_SOURCE_KEYS = ('init_cfg', 'checkpoint_path')


def disable_pretrained(config: Any) -> Any:
    """A copy of a model config without the settings that load or download initial weights."""
    if isinstance(config, list):
        return [disable_pretrained(item) for item in config]
    if not isinstance(config, dict):
        return config
    copied = type(config)(
        {key: disable_pretrained(config[key]) for key in config if key not in _WEIGHT_SOURCE_KEYS}
    )
    if copied.get('pretrained'):
        # timm takes a bool, and other modules a path.
        copied['pretrained'] = False if copied['pretrained'] is True else None
    return copied


def check_stored_config(model_cfg: dict, path: Path) -> None:
    """Raises InputError unless the config names only registered modules that need no network.

    A registry imports and calls any dotted name, so a checkpoint must not choose one.
    """
    for key, value in _iterate_settings(model_cfg):
        if not _is_allowed(key, value):
            raise InputError(
                f'{path}: its model has {key}={value!r}, which is not loaded from a checkpoint '
                'alone; set `config` to the config that it was trained with.'
            )


def _is_allowed(key: str, value: Any) -> bool:
    match key:
        case 'type' | 'norm_layer':  # TIMMBackbone looks up the latter in the registry.
            return _is_registered(str(value))
        case 'model_name':  # With a prefix such as hf-hub:, timm downloads the architecture.
            return re.fullmatch(r'[\w.-]+', str(value)) is not None
    return key != '_scope_'


def _is_registered(type_name: str) -> bool:
    scope, _, name = type_name.rpartition('.')
    if scope != 'mmpretrain':
        return scope in ('', 'mmpst') and name in MODELS.module_dict | ROOT_MODELS.module_dict
    from mmpretrain.models import backbones

    if name == 'TIMMBackbone':
        with require_extra('timm', 'a timm backbone'):
            import timm  # noqa: F401
    # Other models of mmpretrain can download from a hub as they are built.
    return name in backbones.__all__


def _iterate_settings(config: Any) -> Iterator[tuple[str, Any]]:
    """Every key and value, at any depth."""
    if isinstance(config, Mapping):
        yield from config.items()
        config = list(config.values())
    if isinstance(config, list):
        for item in config:
            yield from _iterate_settings(item)
