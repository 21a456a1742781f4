"""Saves a served shot's raw frames as a shot directory, within a disk budget."""

import math
import shutil
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec
import numpy as np

from mmpst.atomic import atomic_directory, remove_stale_partials, write_json
from mmpst.camera.spec import Camera
from mmpst.errors import InputError
from mmpst.formats.csv_table import write_table
from mmpst.realtime.serve.shot_clock import ShotIdentity
from mmpst.shots.folder import FRAMES_NAME, INFO_NAME, TIMES_NAME, ShotInfo
from mmpst.shots.timing import TIME_DECIMALS

_RESERVED_DISK_BYTES = 2**28  # For the CSV files.
_NPY_HEADER_BYTES = 128


class FrameWriter:
    """Unlike `write_shot`, it takes frames whose count and times are not known in advance.

    The directory is named after the machine's shot, or `fallback_name` if that is unknown or taken.
    A write error discards the shot's frames, and `close` reports it.
    """

    def __init__(
        self,
        parent: Path,
        fallback_name: str,
        identity: ShotIdentity,
        camera: Camera,
        info: ShotInfo,
        max_bytes: float,
    ) -> None:
        self._camera, self._path = camera, parent / fallback_name
        self._info = msgspec.structs.replace(info, start_known=identity.start_known)
        self._rows: list[tuple[float, float]] = []
        self._missed_count = self._over_budget_count = 0
        self._error: Exception | None = None
        self._resources = ExitStack()
        try:
            if identity.name and not (parent / identity.name).exists():
                self._path = parent / identity.name
            self._open_file(parent, max_bytes)
        except (OSError, InputError) as error:
            self._discard_frames(error)

    def _open_file(self, parent: Path, max_bytes: float) -> None:
        remove_stale_partials(parent)
        self._directory = self._resources.enter_context(atomic_directory(self._path))
        budget_bytes = max_bytes - sum(p.stat().st_size for p in parent.glob(f'*/{FRAMES_NAME}'))
        free_bytes = shutil.disk_usage(parent).free - _RESERVED_DISK_BYTES
        self._limit_name = 'the disk budget' if budget_bytes < free_bytes else 'the free disk space'
        available_bytes = min(budget_bytes, free_bytes) - _NPY_HEADER_BYTES
        self._max_frame_count = available_bytes // self._camera.frame_bytes
        self._file = self._resources.enter_context((self._directory / FRAMES_NAME).open('wb'))
        self._write_header()

    def _write_header(self) -> None:
        """NumPy pads it, so that its length does not depend on the frame count."""
        shape = (len(self._rows), *self._camera.frame_shape)
        header = dict(descr=self._camera.format.dtype.str, fortran_order=False, shape=shape)
        self._file.seek(0)
        np.lib.format.write_array_header_1_0(self._file, header)

    def _discard_frames(self, error: Exception) -> None:
        self._error = error
        with suppress(OSError, InputError), self._resources:
            raise error

    def write_frame(self, pixels: np.ndarray | None, time_s: float, exposure_ms: float) -> None:
        """`pixels` is None for a frame that the service could not queue."""
        time_s = round(time_s, TIME_DECIMALS)
        if self._error:
            return
        if len(self._rows) >= self._max_frame_count:
            self._over_budget_count += 1
        elif pixels is None:
            self._missed_count += 1
        elif not self._rows or time_s > self._rows[-1][0]:  # A frozen frame may repeat its time.
            try:
                self._file.write(pixels.data)
            except OSError as error:
                self._discard_frames(error)
            self._rows.append((time_s, exposure_ms if 0 < exposure_ms < math.inf else math.nan))

    def close(self) -> str:
        """Returns what was saved, for the shot's summary."""
        if not self._error:
            try:
                with self._resources:
                    if not self._rows:
                        raise InputError('there is no frame to save')
                    self._write_header()
                    write_table(self._directory / TIMES_NAME, ('time_s', 'exposure_ms'), self._rows)
                    write_json(self._directory / INFO_NAME, self._info)
            except (OSError, InputError) as error:
                self._error = error
        if not self._error:
            text = f'{len(self._rows)} frames are saved in {self._path}'
        elif self._over_budget_count and not self._rows:
            text = 'No frame is saved'
        else:
            text = f'No frame is saved ({getattr(self._error, "strerror", self._error)})'
        if self._over_budget_count:
            text += f'; {self._over_budget_count} exceed {self._limit_name}'
        if self._missed_count:
            text += f'; {self._missed_count} came faster than they could be written'
        return f'{text}.'
