"""Engines and compiled models: cached files that can always be rebuilt from their graph."""

import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from mmpst.atomic import atomic_file, remove_stale_partials
from mmpst.files import compute_short_hash, get_cache_directory
from mmpst.realtime.graph import Graph

logger = logging.getLogger(__name__)


class CompiledFile:
    """A file whose name holds a hash of its graph and `build_key`, and its own checksum.

    Args:
        library: The name and version of the library that builds it.
        build_key: All else that the content depends on, such as the hardware.
    """

    def __init__(self, graph: Graph, library: str, build_key: tuple, suffix: str) -> None:
        graph_sha256 = hashlib.sha256(graph.onnx).hexdigest()
        key_hash = compute_short_hash((graph_sha256, library, build_key))
        self._prefix = f'model_{graph.precision}'
        self._stem = f'{self._prefix}-{key_hash}'
        self._library = library
        self._suffix = suffix

    def _get_file_name(self, content: bytes) -> str:
        return f'{self._stem}-{hashlib.sha256(content).hexdigest()[:16]}{self._suffix}'

    def write(self, directory: Path, content: bytes) -> Path:
        path = directory / self._get_file_name(content)
        with atomic_file(path) as temporary_path:
            temporary_path.write_bytes(content)
        return path

    def load_or_build[T](
        self,
        deserialise: Callable[[bytes], T | None],
        build: Callable[[], tuple[T, bytes]],
        bundle_directory: Path | None = None,
    ) -> T:
        """Loads the first intact file that `deserialise` accepts, or builds and caches one."""
        cache_directory = get_cache_directory() / 'compiled'
        remove_stale_partials(cache_directory)
        paths = [
            path
            for directory in (bundle_directory, cache_directory)
            if directory is not None
            for path in directory.glob(f'{self._stem}-*{self._suffix}')
        ]
        for path in paths:
            with suppress(OSError):
                content = path.read_bytes()
                if path.name == self._get_file_name(content):
                    model = deserialise(content)
                    if model is not None:
                        return model
        if paths:
            logger.warning(
                '%s: is damaged, or %s cannot load it; rebuilding it.', paths[0], self._library
            )
        elif bundle_directory and any(bundle_directory.glob(f'{self._prefix}-*{self._suffix}')):
            logger.warning(
                '%s: its %s file is for another GPU, batch size or library version; '
                'building one with %s.',
                bundle_directory,
                self._suffix,
                self._library,
            )
        model, content = build()
        # A read-only cache only makes the next start slower.
        with suppress(OSError):
            self.write(cache_directory, content)
        return model
