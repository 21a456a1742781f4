"""Video files, through PyAV."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from mmpst.errors import require_extra
from mmpst.formats.frame_numbers import infer_frame_numbers
from mmpst.formats.movie import (
    MAX_FRAME_PIXELS,
    Movie,
    MovieSelector,
    infer_pixel_format,
    select_channel_index,
)
from mmpst.formats.orientation import IDENTITY, Orientation

with require_extra('formats', 'video'):
    import av
    from av.stream import Disposition

# If FFmpeg probed the container, it would also accept a playlist and fetch its URLs.
_DEMUXERS = {'.mp4': 'mov', '.mov': 'mov', '.avi': 'avi', '.mkv': 'matroska'}


@contextmanager
def _open_stream(path: Path, channel: str | None) -> Iterator[tuple[Any, Any]]:
    """The container and its video stream."""
    options: dict[str, Any] = {'max_pixels': str(MAX_FRAME_PIXELS)}
    demuxer = _DEMUXERS[path.suffix.lower()]
    with av.open(str(path.resolve()), format=demuxer, options=options) as file:
        streams = [s for s in file.streams.video if not s.disposition & Disposition.attached_pic]
        index = select_channel_index(path, channel, len(streams) or 1, 'video streams')
        if not streams or streams[index].codec_context is None:
            raise ValueError('it has no video stream of a known codec')
        # By default, the decoder conceals the errors in a damaged frame.
        streams[index].codec_context.options = options | {'err_detect': 'explode+crccheck'}
        yield file, streams[index]


def open_movie(path: Path, selector: MovieSelector) -> Movie:
    # A shot directory cannot name a channel, and means the first.
    channel = '0' if selector.frame_count else selector.channel
    with _open_stream(path, channel) as (file, stream):
        times_s: list[float] = []
        for frame in file.decode(stream):
            if frame.is_corrupt:
                raise ValueError(f'frame {len(times_s)} is damaged')
            if frame.time is None:
                raise ValueError(f'frame {len(times_s)} has no timestamp')
            if not times_s:
                orientation = _get_orientation(frame)
            times_s.append(frame.time)
        if not times_s:
            raise ValueError('it has no frames')
        _check_complete(file, stream, times_s)
        if file.format.name == 'avi':
            packet_times_s = _read_packet_times(path, channel)
            times_s = packet_times_s if len(packet_times_s) == len(times_s) else times_s
        stored_format, playback_s = frame.format, np.sort(times_s) - min(times_s)
        frame_numbers = _infer_frame_numbers(file, stream, playback_s)
    output_format, bits = _get_output_format(stored_format)
    shape = frame.to_ndarray(format=output_format).shape
    return Movie(
        path,
        len(playback_s),
        shape,
        np.dtype(np.uint8 if bits == 8 else np.uint16),
        lambda: _iterate_frames(path, channel, output_format),
        # Many codecs store a camera of 10 to 16 bits as 16 bits.
        None if stored_format.name.startswith('gray16') else infer_pixel_format(shape, bits),
        playback_s=playback_s,
        frame_numbers=frame_numbers,
        orientation=orientation,
    )


def _read_packet_times(path: Path, channel: str | None) -> list[float]:
    """The only times that AVI stores. FFmpeg gives an H.264 frame that of the next packet."""
    with _open_stream(path, channel) as (file, stream):
        packets = (packet for packet in file.demux(stream) if packet.size)
        return [
            float(packet.dts * stream.time_base) for packet in packets if packet.dts is not None
        ]


def _infer_frame_numbers(file: Any, stream: Any, playback_s: np.ndarray) -> np.ndarray | None:
    # Only Matroska stores a nominal rate. Elsewhere, `average_rate` is lowered by dropped frames.
    rate = ('matroska' in file.format.name and stream.average_rate) or stream.guessed_rate
    numbers = infer_frame_numbers(
        playback_s, float(stream.time_base), float(1 / rate) if rate else None
    )
    # AVI stores decoding times alone, so with reordered frames a gap is at the wrong index.
    has_gap = numbers is not None and numbers[-1] >= len(numbers)
    is_reordered_avi = file.format.name == 'avi' and stream.codec_context.has_b_frames
    return None if has_gap and is_reordered_avi else numbers


def _get_orientation(frame: Any) -> Orientation | None:
    """None unless the display matrix is a multiple of 90 degrees, with or without a flip."""
    if (side_data := frame.side_data.get('DISPLAYMATRIX')) is None:
        return IDENTITY
    # A stored pixel (x, y) is displayed at (a x + c y, b x + d y).
    a, b, _, c, d = np.frombuffer(bytes(side_data), np.int32)[:5].tolist()
    if b == c == 0:
        return Orientation(False, d < 0, a < 0)
    return Orientation(True, b < 0, c < 0) if a == d == 0 else None


def _check_complete(file: Any, stream: Any, playback_s: list[float]) -> None:
    """Frame counts in headers are unreliable, so this compares the declared duration."""
    period_s = float(np.diff(np.sort(playback_s)).max(initial=1 / float(stream.guessed_rate or 1)))
    declared_s = 0.0
    if file.format.name == 'avi':
        declared_s = float(stream.frames * stream.time_base)
    elif stream.duration:
        declared_s = float(stream.duration * stream.time_base)
    elif len(file.streams) == 1:
        declared_s = (file.duration or 0) / av.time_base - min(playback_s)
    if declared_s > max(playback_s) - min(playback_s) + 2.5 * period_s:
        raise ValueError(f'it is truncated after {len(playback_s)} frames')


def _get_output_format(stored_format: Any) -> tuple[str, int]:
    """The FFmpeg pixel format that frames are decoded to, and its bit depth."""
    bits = max(component.bits for component in stored_format.components)
    if stored_format.name.startswith('gray'):
        return ('gray' if bits == 8 else f'gray{bits}le'), bits
    return ('rgb24', 8) if bits <= 8 else ('rgb48le', 16)


def _iterate_frames(path: Path, channel: str | None, output_format: str) -> Iterator[np.ndarray]:
    with _open_stream(path, channel) as (file, stream):
        for frame in file.decode(stream):
            yield frame.to_ndarray(format=output_format)
