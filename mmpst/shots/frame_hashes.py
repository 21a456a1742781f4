"""A hash of each frame of a recording: the raw material of a shot's identity."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np

from mmpst.atomic import atomic_file
from mmpst.errors import wrap_read_errors
from mmpst.files import compute_short_hash, get_cache_directory
from mmpst.shots.folder import Shot, is_shot_directory
from mmpst.shots.timing import TIME_DECIMALS

SOURCE_HASHES_NAME = 'source_hashes.npz'
HASH_BYTES = 6
UNIFORM_FRAME = 0
"""The hash of a blank or saturated frame."""
VERSION_1_STRIDES = (*range(1, 21), 25, 30, 40, 50, 100)
"""The values of `every` that are tried against a version 1 fingerprint."""
# Stored identities depend on the rows and on the hash function.
_HASHED_ROW_COUNT = 32
_MIN_CACHED_BYTES = 16 * 2**20


class SourceHashes(NamedTuple):
    """What `import` keeps of a recording whose frames it skips or whose times it changes."""

    frame_hashes: np.ndarray
    fingerprints: np.ndarray


def hash_frame(frame: np.ndarray) -> int:
    step = max(1, len(frame) // _HASHED_ROW_COUNT)
    rows = np.ascontiguousarray(frame[step // 2 :: step])
    if rows.min() == rows.max():
        return UNIFORM_FRAME
    return int.from_bytes(hashlib.sha256(rows.data).digest()[:HASH_BYTES])


class FingerprintHasher:
    """Computes in one pass the version 1 fingerprints that imports of one recording would have.

    Such a fingerprint is the SHA-256 of all times and of some rows of about eight frames.

    Args:
        time_bases: Alternative times of the recording's frames.
        strides: Alternative values of `every`.
    """

    def __init__(self, time_bases: Iterable[np.ndarray], strides: Sequence[int]) -> None:
        self._digests = []
        self._digests_by_frame: dict[int, list] = {}
        # An import stored rounded times, and a user's own frames.csv may have more digits.
        rounded_bases = [
            variant.round(6) for base in time_bases for variant in (base, base.round(TIME_DECIMALS))
        ]
        for time_s in {base.tobytes(): base for base in rounded_bases}.values():
            for stride in strides:
                kept_time_s = time_s[::stride]
                digest = hashlib.sha256(kept_time_s.tobytes())
                self._digests.append(digest)
                for index in range(0, len(time_s), stride * max(1, len(kept_time_s) // 8)):
                    self._digests_by_frame.setdefault(index, []).append(digest)

    def add_frame(self, index: int, frame: np.ndarray) -> None:
        if digests := self._digests_by_frame.get(index):
            rows = np.ascontiguousarray(frame[:: max(1, len(frame) // 64)])
            for digest in digests:
                digest.update(rows.data)

    def get_fingerprints(self) -> set[str]:
        return {digest.hexdigest()[:20] for digest in self._digests}


def compute_fingerprints(shot: Shot) -> set[str]:
    """The version 1 fingerprints of `shot`, and of the other imports of its recording."""
    source = shot.source or shot
    hasher = FingerprintHasher(_get_time_bases(source), VERSION_1_STRIDES)
    for index, frame in enumerate(source.movie.frames()):
        hasher.add_frame(index, frame)
    stored = _read_source_hashes(source)
    return hasher.get_fingerprints() | set(stored.fingerprints.tolist() if stored else ())


def _get_time_bases(source: Shot) -> list[np.ndarray]:
    """Its own times, and those of an import that started it at 0."""
    return [source.time_s, source.time_s - source.time_s[0]]


def compute_frame_hashes(shot: Shot) -> np.ndarray:
    """For every frame of the recording that `shot` comes from, those that it skips included."""
    source = shot.source or shot
    stored = _read_source_hashes(source)
    return stored.frame_hashes if stored else _hash_stored_frames(source)


def _read_source_hashes(shot: Shot) -> SourceHashes | None:
    """None also if the user has since replaced the shot's frames by others."""
    path = shot.path / SOURCE_HASHES_NAME
    if not path.is_file():
        return None
    with wrap_read_errors(path), np.load(path) as arrays:
        stored = SourceHashes(arrays['frame_hashes'], arrays['fingerprints'])
    return stored if np.isin(_hash_stored_frames(shot), stored.frame_hashes).all() else None


def _hash_stored_frames(shot: Shot) -> np.ndarray:
    """Cached on disk for the movie of a large shot directory."""
    movie = shot.movie
    is_large = movie.count * shot.camera.frame_bytes >= _MIN_CACHED_BYTES
    if not (is_large and movie.path.is_file() and is_shot_directory(shot.path)):
        return np.fromiter(map(hash_frame, movie.frames()), np.uint64)
    stat = movie.path.stat()
    state = compute_short_hash((stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, shot.camera))
    name = compute_short_hash(str(movie.path.resolve()))
    cache_path = get_cache_directory() / 'frame_hashes' / f'{name}.npz'
    # An entry that is missing, truncated or of an earlier state is rebuilt.
    with (
        suppress(OSError, ValueError, KeyError, EOFError, BadZipFile),
        np.load(cache_path) as entry,
    ):
        return entry[state]
    hashes = np.fromiter(map(hash_frame, movie.frames()), np.uint64)
    with suppress(OSError), atomic_file(cache_path) as temporary_path:
        np.savez(temporary_path, allow_pickle=False, **{state: hashes})
    return hashes


class SourceHashRecorder:
    """Hashes a recording while `import` reads it, so that it is read only once.

    Args:
        source: The recording, with all its frames and its own times.
        time_offset: What the import adds to those times.
    """

    def __init__(self, source: Shot, time_offset: float) -> None:
        self._source = source
        self._frame_hashes: list[int] = []
        time_bases = [*_get_time_bases(source), source.time_s + time_offset]
        self._hasher = FingerprintHasher(time_bases, VERSION_1_STRIDES)

    def iterate_frames(self) -> Iterator[np.ndarray]:
        for index, frame in enumerate(self._source.movie.frames()):
            self._frame_hashes.append(hash_frame(frame))
            self._hasher.add_frame(index, frame)
            yield frame

    def write_hashes(self, shot_directory: Path) -> None:
        frame_hashes = np.array(self._frame_hashes, np.uint64)
        fingerprints = self._hasher.get_fingerprints()
        if earlier := _read_source_hashes(self._source):  # The source is itself an import.
            frame_hashes = earlier.frame_hashes
            fingerprints.update(earlier.fingerprints.tolist())
        np.savez(
            shot_directory / SOURCE_HASHES_NAME,
            frame_hashes=frame_hashes,
            fingerprints=np.array(sorted(fingerprints)),
        )
