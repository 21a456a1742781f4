"""The one rule for what a command may replace: only an earlier output of the same type.

A file proves its type by a signature in its content, and a directory by holding its manifest and
nothing but its own files. Each command calls `check_output` on every path that the user names
before it starts any work.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from mmpst.atomic import atomic_file, check_directory_empty, remove_stale_partials, write_json
from mmpst.errors import InputError
from mmpst.files import PathLike

# PDF and MP4 store their metadata at the end.
_SIGNATURE_WINDOW_BYTES = 2**16


@dataclass(frozen=True)
class FileType:
    """A type of output file.

    Args:
        suffixes: The allowed suffixes; empty for any.
        signature: A regular expression that matches near the start or end of such a file. By
            default it is `marker`, which the writer must store in the file's metadata.
    """

    name: str
    suffixes: tuple[str, ...]
    signature: bytes | None = None

    @property
    def marker(self) -> str:
        return f'mmpst-generated {self.name}'

    def check_replaceable(self, path: Path) -> None:
        if self.suffixes and path.suffix.lower() not in self.suffixes:
            raise InputError(
                f'{path}: the {self.name} output needs another suffix; '
                f'end its name in {" or ".join(self.suffixes)}.'
            )
        if path.exists() and not (path.is_file() and self._is_empty_or_signed(path)):
            raise InputError(
                f'{path}: exists, is no {self.name} output of mmpst, and would be lost; '
                'give another name, or remove it.'
            )

    def _is_empty_or_signed(self, path: Path) -> bool:
        with path.open('rb') as file:
            content = file.read(_SIGNATURE_WINDOW_BYTES)
            file.seek(max(len(content), path.stat().st_size - _SIGNATURE_WINDOW_BYTES))
            content += file.read()
        signature = self.signature or re.escape(self.marker.encode())
        return not content or re.search(signature, content) is not None


@dataclass(frozen=True)
class DirectoryType:
    """A type of output directory.

    Args:
        manifest: The file that every such directory holds.
        patterns: Glob patterns of the other files that mmpst writes into it.
    """

    name: str
    manifest: str
    patterns: tuple[str, ...] = ()

    def check_replaceable(self, path: Path) -> None:
        if not (path / self.manifest).is_file():
            check_directory_empty(path)
            return
        for child in path.iterdir():
            if not (child.is_file() and any(map(child.match, (self.manifest, *self.patterns)))):
                raise InputError(
                    f'{path}: holds {child.name}, which is no part of a {self.name} and would be '
                    'lost; name another directory, or move that file.'
                )


FIGURE_FILE = FileType('figure', ('.png', '.pdf', '.svg'))
RESULTS_FILE = FileType('results', ())


def check_output(path: PathLike, output_type: FileType | DirectoryType | None = None) -> None:
    """Raises InputError unless `path` is new, empty, or an earlier output of `output_type`.

    Without `output_type`, `path` is a directory that is never replaced. Temporary files of killed
    commands are removed from beside `path`.
    """
    path = Path(path)
    remove_stale_partials(path.resolve().parent if path.is_dir() else path.parent)
    if output_type is None:
        check_directory_empty(path)
    else:
        output_type.check_replaceable(path)


def save_figure(figure: Any, path: PathLike) -> None:
    """Saves a matplotlib figure as a FIGURE_FILE."""
    check_output(path, FIGURE_FILE)
    key = 'Description' if Path(path).suffix.lower() == '.svg' else 'Subject'
    with atomic_file(path) as temporary_path:
        figure.savefig(temporary_path, dpi=100, metadata={key: FIGURE_FILE.marker})


def write_results(path: PathLike, results: Any) -> None:
    """Saves a struct or a dict as a RESULTS_FILE: a JSON object with a `generator` key."""
    check_output(path, RESULTS_FILE)
    write_json(path, {'generator': RESULTS_FILE.marker, **msgspec.to_builtins(results)})
