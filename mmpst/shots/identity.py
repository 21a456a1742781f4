"""The identity of a shot, by which a model recognises the shots that it was trained on.

An identity is a sample of the recording's frames: the index and the hash of up to 48. Two shots are
the same if one contains nearly all of the other's frames, or if the frames that they share align
them as trimmed or subsampled copies of one movie and their other frames agree with that alignment.
Shared frames alone prove nothing: test patterns and noise-free renderings recur in different shots.

Version 1 identities are fingerprints: one hash of the times and of about eight frames.
"""

import base64
import functools
import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import pairwise
from pathlib import Path

import msgspec
import numpy as np

from mmpst.errors import InputError
from mmpst.files import PathLike
from mmpst.parallel import map_with_progress
from mmpst.plasma.card import DataCard
from mmpst.shots.folder import Shot, read_shot
from mmpst.shots.frame_hashes import (
    HASH_BYTES,
    UNIFORM_FRAME,
    compute_fingerprints,
    compute_frame_hashes,
)

_PREFIX = '2:'
_DIGEST_BYTES, _INDEX_BYTES = 6, 3
# Frames on a regular grid are found in any long enough excerpt. Those with the lowest hashes are
# the same in two identities whose grids are shifted against each other.
_MAX_GRID_FRAMES, _LOWEST_HASH_FRAMES = 32, 16
_MIN_AGREEMENT = 0.9
# Bounds the comparisons that a frame which occurs in many shots can cause.
_MAX_SHOTS_PER_HASH = 4


class _FrameSample:
    """Some or all of a recording's frames that are not uniform.

    Attributes:
        digest: A hash of the whole recording.
        hashes: By frame index.
        hash_counts: How often each hash occurs in `hashes`.
    """

    def __init__(self, digest: bytes, hashes: dict[int, int]) -> None:
        self.digest = digest
        self.hashes = hashes
        self.hash_counts = Counter(hashes.values())

    @classmethod
    def from_frame_hashes(cls, frame_hashes: np.ndarray) -> _FrameSample:
        indices = np.flatnonzero(frame_hashes != UNIFORM_FRAME)
        digest = hashlib.sha256(frame_hashes.astype('<u8').data).digest()[:_DIGEST_BYTES]
        return cls(digest, dict(zip(indices.tolist(), frame_hashes[indices].tolist(), strict=True)))

    @classmethod
    def from_shot(cls, shot: Shot) -> _FrameSample:
        return cls.from_frame_hashes(compute_frame_hashes(shot))

    @classmethod
    def decode(cls, identity: str) -> _FrameSample:
        try:
            data = base64.b64decode(identity.removeprefix(_PREFIX), validate=True)
        except ValueError:
            raise InputError(
                f'shot identity {identity[:24]!r} is damaged; copy the checkpoint or bundle again.'
            ) from None
        hashes = {}
        for start in range(_DIGEST_BYTES, len(data), _INDEX_BYTES + HASH_BYTES):
            middle = start + _INDEX_BYTES
            index = int.from_bytes(data[start:middle])
            hashes[index] = int.from_bytes(data[middle : middle + HASH_BYTES])
        return cls(data[:_DIGEST_BYTES], hashes)

    def encode(self) -> str:
        entries = (
            index.to_bytes(_INDEX_BYTES) + self.hashes[index].to_bytes(HASH_BYTES)
            for index in self._select_stored_indices()
        )
        return _PREFIX + base64.b64encode(self.digest + b''.join(entries)).decode()

    def _select_stored_indices(self) -> list[int]:
        grid, step = list(self.hashes), 1
        if len(grid) <= _MAX_GRID_FRAMES + _LOWEST_HASH_FRAMES:
            return grid
        while len(grid) > _MAX_GRID_FRAMES:
            step *= 2
            grid = [index for index in grid if index % step == 0]
        index_by_hash = {value: index for index, value in self.hashes.items()}
        lowest_hashes = sorted(index_by_hash)[:_LOWEST_HASH_FRAMES]
        return sorted({*grid, *(index_by_hash[value] for value in lowest_hashes)})

    def get_index_keys(self) -> list[int | bytes]:
        return [self.digest, *self.hash_counts]

    def get_unrepeated_indices(self) -> dict[int, int]:
        """By hash."""
        return {
            value: index for index, value in self.hashes.items() if self.hash_counts[value] == 1
        }


def _are_same_recording(first: _FrameSample, second: _FrameSample) -> bool:
    if first.digest == second.digest:
        return True
    shared_hashes = first.hash_counts.keys() & second.hash_counts.keys()
    if len(shared_hashes) < 2:
        # One image may be a test pattern. It decides only if there is no other to compare.
        is_single_frame = 1 in (len(first.hashes), len(second.hashes))
        are_both_static = len(first.hash_counts) == len(second.hash_counts) == 1
        return bool(shared_hashes) and (is_single_frame or are_both_static)
    return (
        _is_mostly_shared(first, shared_hashes)
        or _is_mostly_shared(second, shared_hashes)
        or _are_aligned(first, second)
    )


def _is_mostly_shared(sample: _FrameSample, shared_hashes: set[int]) -> bool:
    """Both by frames and by distinct images, since one shared image may fill most of a shot."""
    shared_frame_count = sum(sample.hash_counts[value] for value in shared_hashes)
    frame_fraction = shared_frame_count / len(sample.hashes)
    image_fraction = len(shared_hashes) / len(sample.hash_counts)
    return min(frame_fraction, image_fraction) >= _MIN_AGREEMENT


def _are_aligned(first: _FrameSample, second: _FrameSample) -> bool:
    """Whether a linear map of indices, fitted to two shared frames, predicts the other frames."""
    second_indices = second.get_unrepeated_indices()
    pairs = [
        (index, second_indices[value])
        for value, index in first.get_unrepeated_indices().items()
        if value in second_indices
    ]
    slopes = Counter(
        Fraction(end[1] - start[1], end[0] - start[0]) for start, end in pairwise(pairs)
    )
    if not slopes:
        return False
    slope = slopes.most_common(1)[0][0]
    intercept = Counter(mapped - slope * index for index, mapped in pairs).most_common(1)[0][0]
    agreements = [
        value == second.hashes[int(mapped)]
        for index, value in first.hashes.items()
        if (mapped := slope * index + intercept).is_integer() and int(mapped) in second.hashes
    ]
    # Any two pairs fit some ratio of two strides, so such a ratio needs a third pair.
    min_agreement_count = 2 if 1 in (slope.numerator, slope.denominator) else 3
    required_count = max(min_agreement_count, _MIN_AGREEMENT * len(agreements))
    return sum(agreements) >= required_count


class IdentityIndex:
    """Finds a shot among many identities in a time that does not depend on their number."""

    def __init__(self, identities: Iterable[str] = ()) -> None:
        self._fingerprints: set[str] = set()
        self._identities_by_key: dict[int | bytes, list[str]] = {}
        for identity in identities:
            self.add_identity(identity)

    def add_identity(self, identity: str) -> None:
        if not identity.startswith(_PREFIX):
            self._fingerprints.add(identity)
            return
        sample = _FrameSample.decode(identity)
        for key in sample.get_index_keys():
            identities = self._identities_by_key.setdefault(key, [])
            if len(identities) < _MAX_SHOTS_PER_HASH:
                identities.append(identity)

    def contains_shot(self, shot: Shot) -> bool:
        if self._identities_by_key and any(self._find_matches(_FrameSample.from_shot(shot))):
            return True
        return bool(self._fingerprints and self._fingerprints & compute_fingerprints(shot))

    def _find_matches(self, sample: _FrameSample) -> Iterator[str]:
        candidates = dict.fromkeys(
            identity
            for key in sample.get_index_keys()
            for identity in self._identities_by_key.get(key, ())
        )
        for identity in candidates:
            if _are_same_recording(_FrameSample.decode(identity), sample):
                yield identity


def compute_identity(shot: Shot) -> str:
    """The string that a data card stores for `shot`: at most 586 characters."""
    return _FrameSample.from_shot(shot).encode()


def matches_identity(shot: Shot, identity: str) -> bool:
    return IdentityIndex([identity]).contains_shot(shot)


def are_same_shot(first_identity: str, second_identity: str) -> bool:
    """Compares two samples, so prefer `matches_identity`, which has all frames of one shot."""
    if not (first_identity.startswith(_PREFIX) and second_identity.startswith(_PREFIX)):
        return first_identity == second_identity
    return _are_same_recording(*map(_FrameSample.decode, (first_identity, second_identity)))


def get_seen_identities(card: DataCard) -> tuple[str, ...]:
    """Of every shot that influenced the weights: training, validation and inherited."""
    return (*card.train_shots.values(), *card.val_shots.values(), *card.inherited_shots)


_build_index = functools.lru_cache(maxsize=4)(IdentityIndex)


def has_seen(card: DataCard, shot: Shot) -> bool:
    return _build_index(get_seen_identities(card)).contains_shot(shot)


def find_duplicate_shots(shots: list[Shot]) -> dict[int, int]:
    """For the index of each shot that repeats an earlier one, the index of that one."""
    all_hashes = map_with_progress(compute_frame_hashes, shots, 'Identifying', 'shot')
    first_positions: dict[str, int] = {}
    duplicates: dict[int, int] = {}
    index = IdentityIndex()
    for position, hashes in enumerate(all_hashes):
        identity = _FrameSample.from_frame_hashes(hashes).encode()
        if first_positions.setdefault(identity, position) == position:
            index.add_identity(identity)
    # Each shot is compared with all identities, since only one direction finds a short excerpt.
    for position, hashes in enumerate(all_hashes):
        for identity in index._find_matches(_FrameSample.from_frame_hashes(hashes)):
            earlier, later = sorted((first_positions[identity], position))
            if earlier != later:
                duplicates.setdefault(later, earlier)
    return dict(sorted(duplicates.items()))


def upgrade_identities(card: DataCard, data: PathLike) -> DataCard:
    """`card`, with a current identity added for each version 1 shot that `data` still holds.

    The result also recognises those shots after any change of their times, length or stride.
    """
    identities = []
    for name, identity in (*card.train_shots.items(), *card.val_shots.items()):
        if not identity.startswith(_PREFIX):
            with suppress(InputError):  # The shot is missing or unreadable.
                shot = read_shot(Path(data, name))
                if matches_identity(shot, identity):
                    identities.append(compute_identity(shot))
    inherited_shots = tuple(dict.fromkeys((*card.inherited_shots, *identities)))
    return msgspec.structs.replace(card, inherited_shots=inherited_shots)
