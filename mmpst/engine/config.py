"""Loads configs by path or by zoo name, and reports mistakes in them."""

import copy
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mmengine.config import Config

import mmpst.registry
from mmpst.errors import InputError, is_internal_error
from mmpst.files import PathLike
from mmpst.models.migration import migrate_config

_PACKAGE_DIRECTORY = Path(mmpst.registry.__file__).parent
ZOO = _PACKAGE_DIRECTORY / '.mim' / 'configs'
# The errors by which mmengine and torch reject a setting.
_BUILD_ERRORS = (KeyError, TypeError, AssertionError, AttributeError, ValueError)


def list_zoo_configs() -> list[str]:
    return sorted(path.stem for path in ZOO.glob('*.py'))


def load_config(config: PathLike | Config, options: dict | None = None) -> Config:
    """Returns a new Config with `options` merged in, and version 1 keys renamed.

    Args:
        config: A Config, a path, or a zoo name such as 'pst_tiny' or 'deploy/openvino'.
        options: Values by dotted key, such as {'train_dataloader.batch_size': 8}.
    """
    if isinstance(config, Config):
        cfg = copy.deepcopy(config)
    else:
        path = _find_config_file(config)
        # A config is the user's program, and may raise anything.
        with wrap_config_errors(path, (Exception,)):
            cfg = Config.fromfile(path)
    with wrap_config_errors(cfg.filename):
        cfg.merge_from_dict(copy.deepcopy(options or {}))  # It removes `_delete_` keys.
    migrate_config(cfg)
    return cfg


def _find_config_file(config: PathLike) -> Path:
    zoo_path = ZOO / f'{config}.py'
    path = zoo_path if not Path(config).is_absolute() and zoo_path.is_file() else Path(config)
    if not path.is_file():
        raise InputError(
            f'{config}: is no config file and no zoo model; '
            f'use one of {", ".join(list_zoo_configs())}.'
        )
    return path


def get_config_name(cfg: Config) -> str:
    return Path(cfg.filename or 'model').stem


@contextmanager
def wrap_config_errors(
    source: PathLike | None, error_types: tuple[type[Exception], ...] = _BUILD_ERRORS
) -> Iterator[None]:
    """Converts a library's rejection of a setting to an InputError that names `source`.

    An error raised inside mmpst is a bug, and passes unchanged.
    """
    try:
        yield
    except InputError:
        raise
    except error_types as error:
        origin = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
        if is_internal_error(error) or origin.is_relative_to(_PACKAGE_DIRECTORY):
            raise
        cause = ' '.join(str(error).partition('Please check whether')[0].split())
        raise InputError(
            f'{source or "the config"}: {type(error).__name__}: {cause}; correct the config.'
        ) from error
