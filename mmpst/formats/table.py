"""The table of movie formats, with every rule about suffixes, file names and companion files."""

import importlib
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from mmpst.files import PathLike, list_visible_children


@dataclass(frozen=True)
class Format:
    """A file format, and the module in this package that reads it.

    Attributes:
        module_name: The reader module. It is imported on first use, and its libraries with it.
        suffixes: In lower case.
        explicit_suffixes: Suffixes that are read if the user names the file, but that a directory
            scan skips.
        file_names: Fixed names, which take precedence over a suffix.
        has_movie: The module defines `open_movie(source, selector)`.
        has_optional_content: A file may lack a movie, so the module defines `holds_movie(path)`.
        has_companions: Files that differ only in one of these suffixes form one source.
        is_store: A source is a directory or a URL.
    """

    module_name: str
    suffixes: tuple[str, ...] = ()
    explicit_suffixes: tuple[str, ...] = ()
    file_names: tuple[str, ...] = ()
    has_movie: bool = False
    has_optional_content: bool = False
    has_companions: bool = False
    is_store: bool = False

    @property
    def all_suffixes(self) -> tuple[str, ...]:
        return self.suffixes + self.explicit_suffixes

    def import_reader(self) -> ModuleType:
        return importlib.import_module(f'{__package__}.{self.module_name}')


TIFF = Format('tiff', ('.tif', '.tiff'), has_movie=True)
MRAW = Format('mraw', ('.mraw',), ('.cihx', '.cih'), has_movie=True, has_companions=True)
MAST = Format('mast', ('.zarr',), has_movie=True, is_store=True)
IMAS_JSON = Format('imas', ('.json',), has_movie=True, has_optional_content=True)
IMAS_HDF5 = Format('imas', file_names=('equilibrium.h5',))
IMAGE_SEQUENCE = Format('image_sequence', has_movie=True)
FORMATS = (
    Format('npy', ('.npy',), has_movie=True),
    Format('gif', ('.gif',), has_movie=True),
    Format('video', ('.mp4', '.mov', '.avi', '.mkv'), has_movie=True),
    TIFF,
    Format('cine', ('.cine',), has_movie=True),
    MRAW,
    Format('hdf5', ('.h5', '.hdf5'), has_movie=True, has_optional_content=True),
    IMAGE_SEQUENCE,
    Format('imas', ('.nc',), has_movie=True, has_optional_content=True),
    IMAS_JSON,
    IMAS_HDF5,
    MAST,
)
_IMAGE_SUFFIXES = ('.png', '.jpg', '.jpeg', '.bmp', *TIFF.suffixes)
_FORMATS_BY_NAME = {name: row for row in FORMATS for name in row.file_names}
_FORMATS_BY_SUFFIX = {suffix: row for row in FORMATS for suffix in row.all_suffixes}


def get_format(source: PathLike) -> Format | None:
    """The format that the name of `source` indicates. The file system is not accessed."""
    path = Path(source)
    return _FORMATS_BY_NAME.get(path.name) or _FORMATS_BY_SUFFIX.get(path.suffix.lower())


def is_remote(source: PathLike) -> bool:
    return '://' in str(source)


def is_store(source: PathLike) -> bool:
    """Whether `source` is a directory or URL that is read as one file."""
    file_format = get_format(source)
    return file_format is not None and file_format.is_store


def is_image(path: Path) -> bool:
    return path.suffix.lower() in _IMAGE_SUFFIXES


def get_archive_shot_url(archive_url: str, shot_name: str) -> str:
    return f'{archive_url.rstrip("/")}/{shot_name}{MAST.suffixes[0]}'


def find_companions(path: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """The files that differ from `path` only by one of `suffixes`, in either letter case."""
    candidates = (
        path.with_suffix(spelling) for suffix in suffixes for spelling in (suffix, suffix.upper())
    )
    return [candidate for candidate in candidates if candidate.is_file()]


def list_source_files(path: Path) -> list[Path]:
    """`path`, followed by the other paths whose modification changes what it holds."""
    if path.is_dir():
        return [path, *sorted(path.iterdir())]
    file_format = get_format(path)
    if file_format and file_format.has_companions:
        return [path, *sorted(find_companions(path, file_format.all_suffixes))]
    return [path]


def list_images(directory: Path) -> list[Path]:
    return [path for path in list_visible_children(directory) if is_image(path)]
