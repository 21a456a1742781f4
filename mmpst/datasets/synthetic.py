"""The default data: a simulated campaign, which is written to the cache on first use."""

import contextlib
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock

from mmpst import __version__
from mmpst.atomic import remove_stale_partials, write_json
from mmpst.errors import InputError
from mmpst.files import compute_short_hash, get_cache_directory, read_json
from mmpst.simulation import campaign as current_simulator
from mmpst.simulation.legacy import campaign as legacy_simulator

type Campaign = current_simulator.Campaign | legacy_simulator.Campaign
_SIMULATORS = {1: legacy_simulator, current_simulator.SIMULATOR_VERSION: current_simulator}
_VERSION_KEY = 'simulator_version'


def get_simulate_settings(dataset_cfg: Mapping[str, Any]) -> dict:
    """The `simulate` of a CCDDataset's config, with its `simulator_version`."""
    version = dataset_cfg.get(_VERSION_KEY, current_simulator.SIMULATOR_VERSION)
    return {_VERSION_KEY: version, **(dataset_cfg.get('simulate') or {})}


def complete_simulate_settings(settings: dict | Campaign) -> dict:
    """Every field of the campaign, and `simulator_version`."""
    version, campaign = _parse_campaign(settings)
    return {_VERSION_KEY: version, **msgspec.to_builtins(campaign)}


def _parse_campaign(settings: dict | Campaign) -> tuple[int, Campaign]:
    if not isinstance(settings, dict):
        versions = {module.Campaign: version for version, module in _SIMULATORS.items()}
        return versions[type(settings)], settings
    fields = msgspec.to_builtins(settings)
    version = fields.pop(_VERSION_KEY, 1)  # Version 1 checkpoints do not state it.
    if version not in list(_SIMULATORS):
        raise InputError(f'{_VERSION_KEY} is {version!r}; use one of {list(_SIMULATORS)}.')
    try:
        return version, msgspec.convert(fields, _SIMULATORS[version].Campaign)
    except msgspec.ValidationError as error:
        raise InputError(f"the dataset's simulate is invalid ({error}); correct it.") from None


def get_synthetic_data(settings: dict | Campaign) -> Path:
    """The campaign's data directory. Missing and truncated files are simulated again.

    A dict holds the campaign's fields and `simulator_version`, which is 1 if it is absent.
    """
    version, campaign = _parse_campaign(settings)
    key = compute_short_hash((__version__, version, campaign))
    directory = get_cache_directory() / 'synthetic' / key
    manifest_path = directory.with_suffix('.json')
    directory.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(directory.with_suffix('.lock')):
        remove_stale_partials(directory.parent)
        if not _matches_manifest(directory, manifest_path):
            write_json(manifest_path, _simulate_files(directory, version, campaign))
    return directory


def get_data_directory(data_root: str, simulate: dict | None) -> Path:
    """The data directory of a checkpoint, from these two fields of its TrainingRecord."""
    if simulate is not None:
        return get_synthetic_data(simulate)
    if not data_root:
        raise InputError('the checkpoint names no data directory; give one as `data`.')
    return Path(data_root)


def _matches_manifest(directory: Path, manifest_path: Path) -> bool:
    with contextlib.suppress(InputError, OSError):
        sizes = read_json(manifest_path, dict[str, int])
        return all((directory / name).stat().st_size == size for name, size in sizes.items())
    return False


def _simulate_files(directory: Path, version: int, campaign: Campaign) -> dict[str, int]:
    """Returns the size of each simulated file. Other files in `directory` are kept."""
    staging_directory = directory.with_suffix('.staging')
    shutil.rmtree(staging_directory, ignore_errors=True)
    _SIMULATORS[version].simulate_campaign(staging_directory, campaign)
    sizes = {}
    for source in [path for path in staging_directory.rglob('*') if path.is_file()]:
        name = source.relative_to(staging_directory).as_posix()
        sizes[name] = source.stat().st_size
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        source.replace(directory / name)
    shutil.rmtree(staging_directory)
    return sizes
