"""A directory of shots: their one camera, their crop, their wall and their split."""

from pathlib import Path

import msgspec
import numpy as np

from mmpst.atomic import write_json
from mmpst.camera.spec import Camera, Crop, Reduction, ReductionMethod
from mmpst.errors import InputError
from mmpst.files import PathLike, get_natural_sort_key, list_visible_children, read_settings
from mmpst.formats import read_wall
from mmpst.formats.csv_table import write_table
from mmpst.outputs import FileType
from mmpst.plasma.card import DataCard
from mmpst.plasma.targets import TargetList
from mmpst.shots.folder import LABELS_NAME, Shot, is_shot_directory, read_shot
from mmpst.shots.identity import has_seen, upgrade_identities

CROP_NAME, SPLIT_NAME, WALL_NAME = 'camera.json', 'split.json', 'wall.csv'
CROP_FILE = FileType('crop', ('.json',), rb'(?i)\A(\xef\xbb\xbf)?\s*\{\s*"crop"\s*:[^:]*\}\s*\Z')
TEST_FRACTION, VAL_FRACTION = 35 / 271, 0.1
MIN_SHOTS_FOR_SPLIT = 3
_BLOCK_COUNT, _BLOCKS_PER_VAL_BLOCK = 18, 6
_WALL_COLUMNS = ('R_m', 'Z_m')
_SAME_WALL_TOLERANCE_M = 1e-3


class Split(msgspec.Struct, forbid_unknown_fields=True):
    """split.json. Shot numbers may be written without quotes."""

    train: list[str | int]
    val: list[str | int]
    test: list[str | int] = []


class _CropSettings(msgspec.Struct, forbid_unknown_fields=True):
    crop: Crop


def find_shot_directories(data: PathLike) -> dict[str, Path]:
    """The shot directories in `data` by name, earliest first."""
    if not str(data).strip() or not Path(data).is_dir():
        raise InputError(
            f'{str(data)!r}: no such data directory; give a directory of shot directories.'
        )
    directories = {
        path.name: path
        for path in list_visible_children(Path(data))
        if path.is_dir() and (is_shot_directory(path) or any(path.glob('frames.*')))
    }
    if not directories:
        raise InputError(
            f'{data}: holds no shot directories; give the directory above <shot>/frames.npy, '
            'or make synthetic shots with `mmpst simulate`.'
        )
    return {name: directories[name] for name in sorted(directories, key=get_natural_sort_key)}


def read_split(data: PathLike) -> dict[str, list[str]]:
    """Shot names by split: from split.json, or else with the latest shots as the test set.

    With too few shots for that, each is in both train and val, which `select_time_blocks` divides.
    """
    directories, path = find_shot_directories(data), Path(data) / SPLIT_NAME
    if path.exists():
        return _read_split_file(path, directories)
    names = [name for name, directory in directories.items() if (directory / LABELS_NAME).exists()]
    if not names:
        raise InputError(f'{data}: has no shot with a labels.csv; add one with `mmpst labels`.')
    if len(names) < MIN_SHOTS_FOR_SPLIT:
        return dict(train=names, val=names, test=[])
    test_start = len(names) - max(1, round(len(names) * TEST_FRACTION))
    val_start = test_start - max(1, round(test_start * VAL_FRACTION))
    return dict(train=names[:val_start], val=names[val_start:test_start], test=names[test_start:])


def select_time_blocks(frame_indices: np.ndarray, split: str) -> np.ndarray:
    """The contiguous blocks of one shot's labelled frames that are in `split`: train or val."""
    blocks = np.arange(len(frame_indices)) * _BLOCK_COUNT // max(len(frame_indices), 1)
    # The first and last blocks are for training, since they hold the most extreme shapes.
    is_val = blocks % _BLOCKS_PER_VAL_BLOCK == _BLOCKS_PER_VAL_BLOCK // 2
    return frame_indices[is_val == (split == 'val')]


def _read_split_file(path: Path, directories: dict[str, Path]) -> dict[str, list[str]]:
    hint = 'write as in {"train": ["1", "2"], "val": ["3"], "test": ["4"]}'
    names_by_number = {int(name): name for name in directories if name.isdecimal()}
    split: dict[str, list[str]] = {}
    split_names_by_shot: dict[str, str] = {}
    for split_name, entries in msgspec.structs.asdict(read_settings(path, Split, hint)).items():
        split[split_name] = [names_by_number.get(entry, str(entry)) for entry in entries]
        for name in split[split_name]:
            if name not in directories:
                raise InputError(
                    f'{path}: names shot {name!r}, which has no directory; correct it.'
                )
            if name in split_names_by_shot:
                raise InputError(
                    f'{path}: duplicate shot {name!r} in splits {split_names_by_shot[name]!r} and '
                    f'{split_name!r}; assign it to one split, once.'
                )
            split_names_by_shot[name] = split_name
    for split_name in ('train', 'val'):
        if not split[split_name]:
            raise InputError(f'{path}: "{split_name}" is empty; name at least one shot there.')
    return split


def read_shots(data: PathLike, names: list[str]) -> list[Shot]:
    """The named shots, which must share one camera."""
    shots = [read_shot(Path(data) / name) for name in names]
    for shot in shots[1:]:
        check_same_camera(shot, shots[0].camera, f'shot {shots[0].name}')
    return shots


def check_same_camera(shot: Shot, camera: Camera, owner: str) -> None:
    hint = 'keep one camera and sensor window to a data directory'
    shot.camera.check_matches(camera, shot.path, owner, hint)


def check_target_labels(data: PathLike, targets: TargetList, labels: np.ndarray) -> None:
    """Raises InputError if a column has no value in `labels`, the frame labels of all shots."""
    is_empty = ~np.isfinite(labels).any(axis=0)
    if is_empty.any():
        raise InputError(
            f'{data}: no frame has a label for {targets.columns[is_empty.argmax()]}; '
            "add that column to the shots' labels.csv, or remove its target from the config."
        )


def read_reduction(
    data: PathLike,
    camera: Camera,
    crop: Crop | None,
    method: ReductionMethod,
    size: int,
    stack: int,
) -> Reduction:
    """With `crop`, or else that of camera.json, or else the whole frame."""
    source = Path(data)
    if crop is None and (source / CROP_NAME).exists():
        source /= CROP_NAME
        hint = 'write as in {"crop": [x, y, width, height]}'
        crop = read_settings(source, _CropSettings, hint).crop
    try:
        return Reduction(camera, crop or (0, 0, camera.width, camera.height), method, size, stack)
    except InputError as error:
        raise InputError(f'{source}: {error}') from None


def write_crop(data: PathLike, crop: Crop) -> None:
    """The caller has checked camera.json as a CROP_FILE."""
    write_json(Path(data) / CROP_NAME, _CropSettings(crop))


def read_data_wall(data: PathLike) -> np.ndarray | None:
    """The limiter of wall.csv as (n, 2) points (r, z) in metres; None without that file."""
    path = Path(data) / WALL_NAME
    return read_wall(path) if path.exists() else None


def check_same_wall(data: PathLike, wall: np.ndarray, source: object) -> None:
    """Raises InputError if `data` has a wall that differs from `wall`, that of `source`."""
    import shapely  # Prediction does not need it.

    stored_wall = read_data_wall(data)
    if stored_wall is None:
        return
    distance_m = shapely.hausdorff_distance(*map(shapely.LinearRing, (stored_wall, wall)))
    if distance_m > _SAME_WALL_TOLERANCE_M:
        raise InputError(
            f'{Path(data) / WALL_NAME}: differs by up to {100 * distance_m:.1f} cm from the wall '
            f'of {source}, and is kept; remove it to use the other wall.'
        )


def write_data_wall(data: PathLike, wall: np.ndarray, source: object = 'the new shots') -> None:
    """Writes wall.csv if there is none. Raises InputError if it holds another wall."""
    path = Path(data) / WALL_NAME
    if path.exists():
        check_same_wall(data, wall, source)
    else:
        write_table(path, _WALL_COLUMNS, np.round(wall, 6).tolist())


def find_unseen_shots(card: DataCard, data: PathLike) -> list[Shot]:
    """split.json's test shots, or else all labelled ones; less any that the model learned from."""
    directories = find_shot_directories(data)
    names = read_split(data)['test'] if Path(data, SPLIT_NAME).exists() else list(directories)
    names = [name for name in names if (directories[name] / LABELS_NAME).exists()]
    card = upgrade_identities(card, data)
    unseen_shots = [shot for shot in read_shots(data, names) if not has_seen(card, shot)]
    if not unseen_shots:
        raise InputError(
            f'{data}: has no labelled test shot that the model was not trained or validated on; '
            'pass `data` with other shots.'
        )
    return unseen_shots
