"""The 128 bytes that the service writes for each frame. mmpst_record.h defines them for C."""

import struct
import zlib
from typing import NamedTuple

from mmpst.realtime.checks import Quality


class RecordFormat(NamedTuple):
    """Every format starts with the fields of `Record`, and ends with a checksum."""

    name: str
    magic: bytes
    size: int


MAGIC, VERSION, SIZE = b'MPST', 1, 128
SHAPE_FORMAT = RecordFormat('128-byte record', MAGIC, SIZE)
SYNTHETIC_MODEL, REPLAYED, MACHINE_SHOT = 1, 2, 4
"""The bits of `flags`."""
VALUE_COUNT = 6
_BODY = struct.Struct(f'<4sHH7Q{2 * VALUE_COUNT}f3I')
HEADER_SIZE = _BODY.size
# The codes are part of the format. 0 is never written, so zeroed memory is never good.
QUALITIES = (
    Quality.STALE,
    Quality.GOOD,
    Quality.NO_PLASMA,
    Quality.SATURATED,
    Quality.FROZEN,
    Quality.UNFAMILIAR,
    Quality.OUT_OF_RANGE,
    Quality.TOO_UNCERTAIN,
    Quality.LATE,
    Quality.IDLE,
    Quality.NO_CAMERA,
    Quality.STOPPED,
    Quality.REPLAY,
    Quality.CAMERA_MOVED,
)
STATUS_QUALITIES = (Quality.IDLE, Quality.NO_CAMERA, Quality.STOPPED, Quality.STALE)
"""Those of a record that holds no frame's prediction."""
_CODES = {quality: code for code, quality in enumerate(QUALITIES)}


def append_checksum(body: bytes) -> bytes:
    return body + zlib.crc32(body).to_bytes(4, 'little')


class Record(NamedTuple):
    """docs/control_system.md describes each field."""

    quality: Quality = Quality.STALE
    counter: int = 0
    run_id: int = 0
    bundle_id: int = 0
    frame_number: int = 0
    capture_ns: int = 0
    age_ns: int = 0
    period_ns: int = 0
    values: tuple[float, ...] = (0.0,) * VALUE_COUNT
    sigma: tuple[float, ...] = (0.0,) * VALUE_COUNT
    shot: int = 0
    skipped: int = 0
    flags: int = 0

    def pack(self) -> bytes:
        quality, *header, values, sigma, shot, skipped, flags = self
        body = _BODY.pack(
            MAGIC, VERSION, _CODES[quality], *header, *values, *sigma, shot, skipped, flags
        )
        return append_checksum(body)

    @classmethod
    def unpack(cls, data: bytes, record_format: RecordFormat = SHAPE_FORMAT) -> Record | None:
        """None if `data` is torn, or is not a record of this format and version."""
        if len(data) != record_format.size or append_checksum(data[:-4]) != data:
            return None
        magic, version, code, *fields, shot, skipped, flags = _BODY.unpack_from(data)
        if (magic, version) != (record_format.magic, VERSION) or code >= len(QUALITIES):
            return None
        header, floats = fields[: -2 * VALUE_COUNT], tuple(fields[-2 * VALUE_COUNT :])
        values, sigma = floats[:VALUE_COUNT], floats[VALUE_COUNT:]
        return cls._make((QUALITIES[code], *header, values, sigma, shot, skipped, flags))
