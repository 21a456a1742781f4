"""Photron MRAW: headerless frames, with their settings in a .cih or .cihx file beside them.

pyMRAW loads packed files whole, and gives neither the first frame's number nor the step.
"""

import logging
import math
import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from mmpst.camera.packing import Packing, unpack_pixels
from mmpst.errors import InputError
from mmpst.files import read_text
from mmpst.formats.movie import Movie, MovieSelector, check_movie_size
from mmpst.formats.raw import iterate_mapped_frames
from mmpst.formats.table import MRAW, find_companions

# Each setting's name, as in a .cih file if that has it, and its element in a .cihx file.
_XML_PATHS = {
    'Camera Type': 'deviceInfo/deviceName',
    'Sensor X': 'imageDataInfo/segmentPos/sensorXpos',
    'Sensor Y': 'imageDataInfo/segmentPos/sensorYpos',
    'Image Width': 'imageDataInfo/resolution/width',
    'Image Height': 'imageDataInfo/resolution/height',
    'Color Type': 'imageDataInfo/colorInfo/type',
    'Color Bit': 'imageDataInfo/colorInfo/bit',
    'EffectiveBit Depth': 'imageDataInfo/effectiveBit/depth',
    'EffectiveBit Side': 'imageDataInfo/effectiveBit/side',
    'Total Frame': 'frameInfo/totalFrame',
    'Start Frame': 'frameInfo/startFrame',
    'Save Step': 'frameInfo/skipFrame',
    'Record Rate(fps)': 'recordInfo/recordRate',
    'Shutter Speed(ns)': 'recordInfo/shutterSpeedNsec',
}
_MAX_CIHX_BYTES = 2**24
_BITS_PER_SAMPLE = (8, 10, 12, 16)
# Comments are in the code page of the camera's PC. Latin-1 keeps each byte, and settings are ASCII.
_ENCODING = 'latin-1'
logger = logging.getLogger(__name__)


class _Settings:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.values = _read_cih(path) if path.suffix.lower() == '.cih' else _read_cihx(path)

    def get_text(self, name: str) -> str:
        if name not in self.values:
            raise ValueError(f'{self.path.name} has no setting {name!r}')
        return self.values[name]

    def get_number[T: (int, float)](self, name: str, number_type: type[T]) -> T:
        text = self.get_text(name)
        try:
            return number_type(text)
        except ValueError:
            raise ValueError(f'{name!r} is {text[:40]!r} in {self.path.name}') from None


def open_movie(source: Path, selector: MovieSelector) -> Movie:
    path = _require_companion(source, MRAW.suffixes)
    settings = _Settings(_require_companion(source, MRAW.explicit_suffixes))
    count, pixel_bits = (
        settings.get_number('Total Frame', int),
        settings.get_number('Color Bit', int),
    )
    height, width = (settings.get_number(f'Image {name}', int) for name in ('Height', 'Width'))
    is_rgb = pixel_bits > 16
    shape = (height, width, 3) if is_rgb else (height, width)
    check_movie_size(path, count, shape)
    sample_bits = pixel_bits // 3 if is_rgb else pixel_bits
    if sample_bits not in _BITS_PER_SAMPLE:
        raise ValueError(f'it has {sample_bits} bits per sample, not one of {_BITS_PER_SAMPLE}')
    bits = min(settings.get_number('EffectiveBit Depth', int), sample_bits)
    shift = sample_bits - bits if settings.get_text('EffectiveBit Side').lower() == 'higher' else 0
    dtype = np.dtype('u1' if sample_bits == 8 else '<u2')
    frame_bytes = math.prod(shape) * sample_bits // 8
    if (file_bytes := path.stat().st_size) != count * frame_bytes:
        raise ValueError(f'{path.name} has {file_bytes} bytes, not {count * frame_bytes}')

    def iterate_frames() -> Iterator[np.ndarray]:
        for data in iterate_mapped_frames(path, 0, count, (frame_bytes,), np.dtype(np.uint8)):
            if sample_bits % 8:
                frame = unpack_pixels(data, Packing(sample_bits, 'high first'))
            else:
                frame = data.view(dtype)
            yield (frame >> shift if shift else frame).reshape(shape)

    layout = 'RGB' if is_rgb else _get_single_channel_layout(settings)
    offset = None
    if 'Sensor X' in settings.values:
        offset = settings.get_number('Sensor X', int), settings.get_number('Sensor Y', int)
    return Movie(
        path,
        count,
        shape,
        dtype,
        iterate_frames,
        layout and f'{layout}{bits}',
        _compute_times(settings, count),
        _get_exposure_ms(settings),
        offset=offset,
    )


def _require_companion(path: Path, suffixes: tuple[str, ...]) -> Path:
    if not (companions := find_companions(path, suffixes)):
        raise InputError(f'{path}: has no {" or ".join(suffixes)} file beside it; copy that too.')
    return companions[0]


def _read_cih(path: Path) -> dict[str, str]:
    lines = (line.partition(' : ') for line in read_text(path, _ENCODING).split('\n'))
    return {name.strip(): value.strip() for name, _, value in lines}


def _read_cihx(path: Path) -> dict[str, str]:
    with path.open('rb') as file:
        text = file.read(_MAX_CIHX_BYTES).decode(_ENCODING)
    # Parsing starts at the root element, so that no entities can be declared.
    start, end = text.find('<cih>'), text.rfind('</cih>')
    if not 0 <= start < end:
        raise ValueError(f'{path.name} has no complete <cih> element')
    root = ElementTree.fromstring(text[start:end] + '</cih>')
    return {
        name: value for name, xml_path in _XML_PATHS.items() if (value := root.findtext(xml_path))
    }


def _get_single_channel_layout(settings: _Settings) -> str | None:
    """Raw frames are grey only from a camera of type M. Otherwise they are an unnamed mosaic."""
    is_mono = settings.get_text('Color Type').lower() == 'mono'
    return 'Mono' if is_mono or '-M-' in settings.values.get('Camera Type', '') else None


def _compute_times(settings: _Settings, frame_count: int) -> np.ndarray | None:
    if not {'Start Frame', 'Save Step'} <= settings.values.keys():
        return None
    start, step = settings.get_number('Start Frame', int), settings.get_number('Save Step', int)
    frame_rate = settings.get_number('Record Rate(fps)', float)
    return (start + step * np.arange(frame_count)) / frame_rate if frame_rate > 0 else None


def _get_exposure_ms(settings: _Settings) -> float:
    shutter_speed = settings.values.get('Shutter Speed(s)', '')
    if fraction := re.fullmatch(r'1\s*/\s*([1-9]\d*\.?\d*)', shutter_speed):
        return 1000 / float(fraction[1])
    if 'Shutter Speed(ns)' in settings.values:
        return settings.get_number('Shutter Speed(ns)', float) / 1e6
    if shutter_speed:
        logger.warning(
            '%s: its shutter speed %r is unused, since it is not written as in 1/4000.',
            settings.path,
            shutter_speed,
        )
    return math.nan
