"""A queue in shared memory, from the service to its logger process. Neither side ever waits."""

import math
import multiprocessing
import struct
from typing import Any, NamedTuple

import numpy as np

from mmpst.realtime.protocol.record import SIZE, Record
from mmpst.realtime.serve.shot_clock import MAX_NAME_BYTES, ShotIdentity

_ENTRY_COUNT = 2**15  # 16 s at 2000 fps.
_FRAME_BUFFER_BYTES, _MIN_FRAME_SLOTS, _MAX_FRAME_SLOTS = 2**28, 4, 2**12
_SHOT_HEADER = struct.Struct(f'<QQ?{MAX_NAME_BYTES}s')
_FRAME_HEADER = struct.Struct(f'<{SIZE}sddq')
_OUTPUT_OFFSET = _SHOT_HEADER.size + _FRAME_HEADER.size
NO_FRAME = -1
(_READ, _CSV_BYTES, _WRITTEN, _FRAMES_READ, _FRAMES_WRITTEN, _READY, _CLOSED) = _WORDS = range(7)


class ShotHeader(NamedTuple):
    index_in_run: int
    """From 1."""
    start_unix_s: int
    identity: ShotIdentity

    def pack(self) -> bytes:
        name, start_known = self.identity
        return _SHOT_HEADER.pack(self.index_in_run, self.start_unix_s, start_known, name.encode())


class Entry(NamedTuple):
    """One answered frame. The arrays are views, valid until the entry is committed."""

    shot: ShotHeader
    record: Record
    time_s: float
    exposure_ms: float
    frame_index: int
    pixels: np.ndarray | None
    output: np.ndarray


class RecordQueue:
    """One producer and one consumer. It can be passed to a process that is being spawned.

    The consumer's position is shared too, so a new consumer resumes where a killed one stopped.

    Args:
        output_size: The float32 values of the network's output in each entry.
        frame_template: An array like the frames to queue; None for no frames.
    """

    def __init__(self, output_size: int, frame_template: np.ndarray | None) -> None:
        context = multiprocessing.get_context('spawn')
        entry_bytes = _OUTPUT_OFFSET + 4 * output_size
        frame_shape, dtype = (0,), np.dtype('u1')
        if frame_template is not None:
            slot_count = min(_FRAME_BUFFER_BYTES // frame_template.nbytes, _MAX_FRAME_SLOTS)
            frame_shape = (max(slot_count, _MIN_FRAME_SLOTS), *frame_template.shape)  # type: ignore[assignment]
            dtype = frame_template.dtype
        sizes = 8 * len(_WORDS), _ENTRY_COUNT * entry_bytes, math.prod(frame_shape) * dtype.itemsize
        self.__setstate__(([context.RawArray('B', size) for size in sizes], frame_shape, dtype))

    def __getstate__(self) -> Any:
        return self._state

    def __setstate__(self, state: Any) -> None:
        self._state = (words, entries, frames), frame_shape, dtype = state
        self._words = memoryview(words).cast('B').cast('Q')
        self._entries = memoryview(entries).cast('B')
        self._entry_bytes = len(self._entries) // _ENTRY_COUNT
        self._frames = np.ndarray(frame_shape, dtype, frames)

    def push_frame(self, pixels: np.ndarray) -> int:
        """Returns the frame's index for `push_entry`, or NO_FRAME if there is no free slot."""
        index = self._words[_FRAMES_WRITTEN]
        if index - self._words[_FRAMES_READ] >= len(self._frames):
            return NO_FRAME
        self._frames[index % len(self._frames)] = pixels
        return index

    def push_entry(
        self,
        shot_header: bytes,
        record: bytes,
        time_s: float,
        exposure_ms: float,
        frame_index: int,
        output: bytes,
    ) -> bool:
        """False if the queue is full. It keeps one entry free for `push_shot_end`."""
        data = shot_header + _FRAME_HEADER.pack(record, time_s, exposure_ms, frame_index) + output
        is_pushed = self._push_bytes(data, _ENTRY_COUNT - 1)
        if is_pushed and frame_index != NO_FRAME:
            self._words[_FRAMES_WRITTEN] = frame_index + 1
        return is_pushed

    def push_shot_end(self) -> None:
        self._push_bytes(bytes(_OUTPUT_OFFSET), _ENTRY_COUNT)

    def _push_bytes(self, data: bytes, capacity: int) -> bool:
        index = self._words[_WRITTEN]
        if index - self._words[_READ] >= capacity:
            return False
        offset = index % _ENTRY_COUNT * self._entry_bytes
        self._entries[offset : offset + len(data)] = data
        self._words[_WRITTEN] = index + 1
        return True

    def get_pending_indices(self) -> range:
        return range(self._words[_READ], self._words[_WRITTEN])

    def get_entry(self, index: int) -> Entry | None:
        """None at the end of a shot."""
        offset = index % _ENTRY_COUNT * self._entry_bytes
        data = self._entries[offset : offset + self._entry_bytes]
        shot_index, start_unix_s, start_known, name = _SHOT_HEADER.unpack_from(data)
        record_data, time_s, exposure_ms, frame_index = _FRAME_HEADER.unpack_from(
            data, _SHOT_HEADER.size
        )
        if (record := Record.unpack(record_data)) is None:
            return None
        identity = ShotIdentity(name.rstrip(b'\0').decode(), start_known)
        pixels = None if frame_index == NO_FRAME else self._frames[frame_index % len(self._frames)]
        output = np.frombuffer(data[_OUTPUT_OFFSET:], '<f4')
        shot = ShotHeader(shot_index, start_unix_s, identity)
        return Entry(shot, record, time_s, exposure_ms, frame_index, pixels, output)

    def commit_entry(self, index: int, entry: Entry | None, csv_bytes: int) -> None:
        """Frees the entry. One copy stores its index with the CSV's size, so that they agree."""
        self._words[_READ : _CSV_BYTES + 1] = memoryview(
            struct.pack('=2Q', index + 1, csv_bytes)
        ).cast('Q')
        if entry and entry.frame_index != NO_FRAME:
            self._words[_FRAMES_READ] = entry.frame_index + 1

    def discard_pending(self) -> None:
        """Only while no consumer runs."""
        self._words[_FRAMES_READ] = self._words[_FRAMES_WRITTEN]
        self._words[_READ] = self._words[_WRITTEN]

    @property
    def csv_bytes(self) -> int:
        """The size of the current shot's CSV at the last commit."""
        return self._words[_CSV_BYTES]

    @property
    def is_consumer_ready(self) -> bool:
        return bool(self._words[_READY])

    @is_consumer_ready.setter
    def is_consumer_ready(self, value: bool) -> None:
        self._words[_READY] = value

    @property
    def is_closed(self) -> bool:
        return bool(self._words[_CLOSED])

    def close(self) -> None:
        self._words[_CLOSED] = True
