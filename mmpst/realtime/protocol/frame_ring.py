"""A ring buffer of frames in shared memory, for any grabber. mmpst_record.h defines it for C."""

import platform
import secrets
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from mmpst.camera.spec import Camera
from mmpst.errors import InputError
from mmpst.realtime.protocol.memory_map import MemoryMappedFile, get_segment_path

MAGIC, VERSION, MIN_SLOT_COUNT = b'MPFR', 1, 2
HEADER = struct.Struct('<4s7I16sQ')
"""Magic, version, slot count, width, height, offset, binning, pixel format and period."""
HEADER_BYTES = 128
RUN_ID_WORD, PUBLISHED_WORD, HOLDS_LOCK_WORD = 7, 8, 9
"""Indices of 64-bit words. The last equals the run id if the grabber holds the file's lock."""
MIN_FPS, MAX_FPS = 0.01, 1e6
SLOT_METADATA = struct.Struct('<QQd')
"""Frame number, capture time and exposure. They follow the slot's sequence word."""
WORD_BYTES, _SLOT_HEADER_BYTES, _ALIGNMENT_BYTES = 8, 64, 64
_LOCK_RETRIES = 10  # The service takes the lock briefly, to test whether a grabber holds it.
_TOTAL_STORE_ORDER_MACHINES = ('x86_64', 'amd64')


def check_memory_ordering(name: str) -> None:
    """Python has no memory fences, so the ring relies on the processor's total store order."""
    if (machine := platform.machine()).lower() not in _TOTAL_STORE_ORDER_MACHINES:
        raise InputError(
            f'shm://{name}: a frame ring needs x86-64, since {machine} reorders memory accesses '
            'and a torn frame could pass; use an x86-64 computer, or a pylon:// source.'
        )


def compute_ring_bytes(camera: Camera, slot_count: int) -> int:
    padding = -camera.frame_bytes % _ALIGNMENT_BYTES
    return HEADER_BYTES + slot_count * (_SLOT_HEADER_BYTES + camera.frame_bytes + padding)


class RingLayout:
    """Views of a ring's memory.

    Attributes:
        words: The memory as 64-bit words. Each assignment is one store, unlike with `struct`.
        sequence_words: The index of each slot's word that holds its frame count, or 0 while the
            slot is written.
    """

    def __init__(self, memory: memoryview, camera: Camera, slot_count: int) -> None:
        self.memory, self.slot_count = memory, slot_count
        self.words = memory[: compute_ring_bytes(camera, slot_count)].cast('Q')
        offsets = [compute_ring_bytes(camera, index) for index in range(slot_count)]
        self.sequence_words = [offset // WORD_BYTES for offset in offsets]
        self.metadata_offsets = [offset + WORD_BYTES for offset in offsets]
        self.pixels = [
            np.ndarray(camera.frame_shape, camera.format.dtype, memory, offset + _SLOT_HEADER_BYTES)
            for offset in offsets
        ]


class FrameRing:
    """The grabber's end of the source shm://NAME."""

    def __init__(self, name: str, camera: Camera, fps: float, slots: int = 8) -> None:
        check_memory_ordering(name)
        path = get_segment_path(name)
        if slots < MIN_SLOT_COUNT or not MIN_FPS <= fps <= MAX_FPS:
            raise InputError(
                f'shm://{name}: `slots` is {slots} and `fps` is {fps:g}; '
                f'give at least {MIN_SLOT_COUNT} slots and {MIN_FPS:g} to {MAX_FPS:g} fps.'
            )
        size = compute_ring_bytes(camera, slots)
        self._mapping = MemoryMappedFile(path, size, write=True, lock_retries=_LOCK_RETRIES)
        memory = self._mapping.memory
        if memory[: len(MAGIC)] not in (MAGIC, bytes(len(MAGIC))):
            self._mapping.close()
            raise InputError(f'{path}: holds other data, which would be lost; use another name.')
        self._layout = RingLayout(memory, camera, slots)
        self._layout.words[RUN_ID_WORD] = self._layout.words[PUBLISHED_WORD] = 0
        window = camera.width, camera.height, *camera.offset, camera.binning
        pixel_format, period_ns = camera.pixel_format.encode(), round(1e9 / fps)
        HEADER.pack_into(memory, 0, MAGIC, VERSION, slots, *window, pixel_format, period_ns)
        run_id = secrets.randbits(63) + 1
        self._layout.words[HOLDS_LOCK_WORD] = run_id
        self._layout.words[RUN_ID_WORD] = run_id

    @contextmanager
    def slot(self, number: int, exposure_ms: float, capture_ns: int = 0) -> Iterator[np.ndarray]:
        """Yields the pixels to fill. `capture_ns` is by perf_counter_ns; by default, now."""
        layout = self._layout
        published_count = layout.words[PUBLISHED_WORD]
        index = published_count % layout.slot_count
        layout.words[layout.sequence_words[index]] = 0
        metadata = number, capture_ns or time.perf_counter_ns(), exposure_ms
        SLOT_METADATA.pack_into(layout.memory, layout.metadata_offsets[index], *metadata)
        yield layout.pixels[index]
        layout.words[layout.sequence_words[index]] = published_count + 1
        layout.words[PUBLISHED_WORD] = published_count + 1

    def close(self) -> None:
        self._layout.words[RUN_ID_WORD] = 0
        self._mapping.close()
