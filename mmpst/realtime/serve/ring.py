"""A frame ring as a source."""

import struct

from mmpst.camera.spec import Camera
from mmpst.errors import InputError
from mmpst.realtime.protocol.frame_ring import (
    HEADER,
    HEADER_BYTES,
    HOLDS_LOCK_WORD,
    MAGIC,
    MIN_SLOT_COUNT,
    PUBLISHED_WORD,
    RUN_ID_WORD,
    SLOT_METADATA,
    VERSION,
    WORD_BYTES,
    RingLayout,
    check_memory_ordering,
    compute_ring_bytes,
)
from mmpst.realtime.protocol.memory_map import (
    MemoryMappedFile,
    TruncatedFileError,
    get_segment_path,
)
from mmpst.realtime.serve.source import DisconnectedError, Frame, Source

_STATE = struct.Struct('<2Q')  # The run id and the published count.


class RingSource(Source):
    def __init__(self, name: str) -> None:
        check_memory_ordering(name)
        self._path = get_segment_path(name)
        self._mapping: MemoryMappedFile | None = None

    def connect(self) -> None:
        try:
            self._mapping = MemoryMappedFile(self._path)
        except FileNotFoundError, TruncatedFileError:
            raise DisconnectedError('no grabber has created it') from None
        memory = self._mapping.memory
        has_header = len(memory) >= HEADER_BYTES
        self._run_id = memory[:HEADER_BYTES].cast('Q')[RUN_ID_WORD] if has_header else 0
        if not self._run_id:
            raise DisconnectedError('no grabber is running')
        slot_count = self._read_header(memory)
        self._layout = RingLayout(memory, self.camera, slot_count)
        for pixels in self._layout.pixels:
            pixels.max()  # Faults the pages in before the first frame.
        self._published_count = self._layout.words[PUBLISHED_WORD]
        self._holds_lock = self._layout.words[HOLDS_LOCK_WORD] == self._run_id
        self._is_flowing = False
        self.find_fault()

    def _read_header(self, memory: memoryview) -> int:
        """Sets `camera` and `period_s`, and returns the slot count."""
        magic, version, slot_count, *window, format_bytes, period_ns = HEADER.unpack_from(memory)
        if (magic, version) != (MAGIC, VERSION):
            raise InputError(
                f'{self._path}: is not a frame ring of version {VERSION}; check the name.'
            )
        width, height, offset_x, offset_y, binning = window
        pixel_format = format_bytes.partition(b'\0')[0].decode(errors='replace')
        self.camera = Camera(width, height, pixel_format, (offset_x, offset_y), binning)
        self.period_s = period_ns / 1e9
        if slot_count < MIN_SLOT_COUNT or compute_ring_bytes(self.camera, slot_count) > len(memory):
            raise InputError(
                f'{self._path}: its {len(memory)} bytes are not a ring of {slot_count} slots of '
                f'{self.camera}; correct the grabber.'
            )
        return slot_count

    def poll_frame(self) -> Frame | None:
        if self._read_published_count() == self._published_count:
            return None
        layout = self._layout
        published_count = layout.words[PUBLISHED_WORD]  # One load, unlike a system call's copy.
        index = (published_count - 1) % layout.slot_count
        missed_count = max(published_count - self._published_count - 1, 0)
        self._published_count, self._sequence_word = published_count, layout.sequence_words[index]
        self._is_flowing = True
        metadata = SLOT_METADATA.unpack_from(layout.memory, layout.metadata_offsets[index])
        return Frame._make((layout.pixels[index], *metadata, missed_count))

    def _read_published_count(self) -> int:
        """It does not touch the mapping, which a restarting grabber may have truncated."""
        assert self._mapping
        state = self._mapping.read_bytes(RUN_ID_WORD * WORD_BYTES, _STATE.size)
        run_id, published_count = _STATE.unpack(state.ljust(_STATE.size, b'\0'))
        if run_id != self._run_id:
            raise DisconnectedError('the grabber has stopped')
        return published_count

    def is_frame_intact(self) -> bool:
        words = self._layout.words
        is_same_run = words[RUN_ID_WORD] == self._run_id
        return words[self._sequence_word] == self._published_count and is_same_run

    def find_fault(self) -> str | None:
        if not (self._mapping and self._mapping.is_current()):
            raise DisconnectedError('the ring was removed')
        was_flowing, self._is_flowing = self._is_flowing, False
        if was_flowing or self._mapping.has_writer():
            return None
        published_count = self._read_published_count()
        if self._holds_lock:
            raise DisconnectedError('the grabber has died')
        # Without a lock, the only evidence is a slot that was begun and not published. A live
        # grabber may wait for a trigger in that state, so the source stays connected.
        layout = self._layout
        index = published_count % layout.slot_count
        _, capture_ns, _ = SLOT_METADATA.unpack_from(layout.memory, layout.metadata_offsets[index])
        was_used = published_count >= layout.slot_count or capture_ns
        is_begun = was_used and not layout.words[layout.sequence_words[index]]
        is_stalled = is_begun and published_count == self._published_count
        return 'the grabber has stopped in the middle of a frame' if is_stalled else None

    def disconnect(self) -> None:
        if self._mapping:
            self._mapping.close()
        self._mapping = None
