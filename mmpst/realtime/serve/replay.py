"""A shot directory or movie, replayed once in real time."""

import mmap
import time

from mmpst.camera.stacking import estimate_frame_period
from mmpst.realtime.bundle import Bundle
from mmpst.realtime.predict import check_shot_compatible
from mmpst.realtime.serve.source import Frame, Source, Window
from mmpst.shots.folder import Shot
from mmpst.shots.recording import match_shot_to_model


class ReplaySource(Source):
    """Its clock starts at the first poll."""

    is_live = False

    def __init__(self, shot: Shot) -> None:
        self.shot, self.camera = shot, shot.camera
        self.period_s = estimate_frame_period([shot.time_s])
        self._due_ns = ((shot.time_s - shot.time_s[0]) * 1e9).round().astype('int64')

    def match_bundle(self, bundle: Bundle) -> None:
        """Reads the movie as the model's training movies were read. Call it before `connect`."""
        self.shot = match_shot_to_model(self.shot, bundle.card, bundle.path)
        self.camera = self.shot.camera

    def connect(self) -> None:
        self._frames = self.shot.frames()
        self._index, self._loaded_index, self._start_ns = 0, -1, 0
        self._load_frame()

    def check_compatible(self, bundle: Bundle, name: str, window: Window | None) -> None:
        check_shot_compatible(bundle, self.shot)

    def _load_frame(self) -> None:
        while self._loaded_index < self._index:
            self._pixels, self._loaded_index = next(self._frames), self._loaded_index + 1
        self._pixels.ravel()[:: mmap.PAGESIZE].sum()  # Faults the pages in, as for a camera.

    def poll_frame(self) -> Frame | None:
        if self._index == len(self._due_ns):
            raise EOFError
        now_ns = time.perf_counter_ns()
        self._start_ns = self._start_ns or now_ns
        newest_index = int(self._due_ns.searchsorted(now_ns - self._start_ns, 'right')) - 1
        index = self._index = max(self._index, newest_index)
        if self._loaded_index < index:
            self._load_frame()
        if newest_index < index:
            return None
        self._index += 1
        capture_ns = self._start_ns + int(self._due_ns[index])
        return Frame(self._pixels, index, capture_ns, float(self.shot.exposure_ms[index]))
