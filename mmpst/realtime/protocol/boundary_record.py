"""The record of the whole boundary. mmpst_record.h defines it for C."""

import functools
import struct
from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from mmpst.errors import InputError
from mmpst.plasma.boundary import Topology
from mmpst.plasma.boundary_targets import TOPOLOGIES
from mmpst.realtime.bundle import Bundle
from mmpst.realtime.checks import Quality
from mmpst.realtime.protocol.record import (
    HEADER_SIZE,
    VALUE_COUNT,
    Record,
    RecordFormat,
    append_checksum,
)
from mmpst.realtime.shape import Point

# One UDP datagram holds 1452 bytes on a 1500-byte MTU, with IPv6.
BOUNDARY_FORMAT = RecordFormat('boundary record', b'MPSB', 1448)
POINT_COUNT, MAX_GAP_COUNT, GAP_NAMES_SIZE = 64, 32, 260
_LOWER_BIT, _UPPER_BIT = 1, 2  # Of a topology's code, which is its index in TOPOLOGIES.
_COUNTS = struct.Struct('<2H')
_LENGTHS_OFFSET = HEADER_SIZE + _COUNTS.size
_LENGTHS = np.dtype([
    ('x_points', '<f4', (4, 2)),  # x_lower, x_upper, and then their sigmas.
    ('gaps', '<f4', (2, MAX_GAP_COUNT)),  # The gaps, and then their sigmas.
    ('boundary', '<f4', (POINT_COUNT, 2)),
    ('boundary_sigma', '<f4', POINT_COUNT),
])  # fmt: skip
_GAP_NAMES_OFFSET = _LENGTHS_OFFSET + _LENGTHS.itemsize
_ZERO_LENGTHS = np.frombuffer(bytes(_LENGTHS.itemsize), _LENGTHS)[0]


class BoundaryRecord(NamedTuple):
    """The fields of a `Record`, and then the boundary's attributes of a `Shape`.

    docs/control_system.md describes each field. The arrays are read-only float32.
    """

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
    topology: Topology = Topology.LIMITED
    x_lower: Point | None = None
    x_upper: Point | None = None
    x_lower_sigma: Point | None = None
    x_upper_sigma: Point | None = None
    gaps: Mapping[str, float] = MappingProxyType({})
    gap_sigmas: Mapping[str, float] = MappingProxyType({})
    boundary: np.ndarray = _ZERO_LENGTHS['boundary']
    boundary_sigma: np.ndarray = _ZERO_LENGTHS['boundary_sigma']

    @classmethod
    def unpack(cls, data: bytes) -> BoundaryRecord | None:
        """None if `data` is torn, or is not a boundary record of this version."""
        header = Record.unpack(data, BOUNDARY_FORMAT)
        if header is None:
            return None
        code, gap_count = _COUNTS.unpack_from(data, HEADER_SIZE)
        names = _parse_gap_names(data[_GAP_NAMES_OFFSET : _GAP_NAMES_OFFSET + GAP_NAMES_SIZE])
        if code >= len(TOPOLOGIES) or not gap_count == len(names) <= MAX_GAP_COUNT:
            return None
        lengths = np.frombuffer(data, _LENGTHS, 1, _LENGTHS_OFFSET)[0]
        bits = (_LOWER_BIT, _UPPER_BIT) * 2
        x_points = [
            tuple(point) if code & bit else None
            for point, bit in zip(lengths['x_points'].tolist(), bits, strict=True)
        ]
        gaps = [dict(zip(names, row, strict=False)) for row in lengths['gaps'].tolist()]
        points = lengths['boundary'], lengths['boundary_sigma']
        return cls._make((*header, TOPOLOGIES[code], *x_points, *gaps, *points))


@functools.lru_cache(1)
def _parse_gap_names(field: bytes) -> tuple[str, ...]:
    text = field.rstrip(b'\0').decode('ascii', 'replace')
    return tuple(text.split(',')) if text else ()


class BoundaryEncoder:
    """Packs rows of one model's output into boundary records.

    Raises:
        InputError: If the model has no boundary, or its gaps exceed the record's limits.
    """

    def __init__(self, bundle: Bundle) -> None:
        card, layout = bundle.card, bundle.boundary_layout
        if layout is None:
            raise InputError(
                f'{bundle.path}: predicts only the six shape parameters and no boundary; '
                'train on labels with outlines, or omit `boundary_sinks`.'
            )
        gap_count, names = len(layout.gap_names), ','.join(layout.gap_names).encode('ascii')
        if gap_count > MAX_GAP_COUNT or len(names) >= GAP_NAMES_SIZE:
            raise InputError(
                f'{bundle.path}: has {gap_count} gaps whose comma-separated names take '
                f'{len(names)} characters, and a boundary record holds {MAX_GAP_COUNT} and '
                f'{GAP_NAMES_SIZE - 1}; train with fewer gaps or shorter names.'
            )
        self._layout = layout
        self._gap_names = names.ljust(GAP_NAMES_SIZE, b'\0')
        self._counts = [_COUNTS.pack(code, gap_count) for code in range(len(TOPOLOGIES))]
        # The output row, followed by the zero that fills unused gaps and inactive X-points.
        self._row = np.zeros(bundle.layout.size + 1, '<f4')
        self._output = self._row[:-1]
        self._indices = [self._list_indices(mask) for mask in layout.presence_masks]
        label_range = np.subtract(card.label_max, card.label_min)
        self._fallback_body = self._encode_body(np.r_[card.label_mean, label_range, 0])

    def _list_indices(self, is_present: np.ndarray) -> np.ndarray:
        """The index into `_row` of each float of _LENGTHS, for one topology."""
        layout, zero_index = self._layout, len(self._row) - 1
        value_indices = np.arange(len(is_present))
        indices = np.where(
            is_present, [value_indices, value_indices + layout.sigma_offset], zero_index
        )
        gaps = np.full((2, MAX_GAP_COUNT), zero_index)
        gaps[:, : len(layout.gap_names)] = indices[:, layout.gaps]
        points, point_sigmas = indices[:, layout.points]
        return np.concatenate((indices[:, layout.x_points], gaps, points, point_sigmas[::2]), None)

    def _encode_body(self, output: np.ndarray) -> bytes:
        code = self._layout.get_topology_index(output)
        self._output[:] = output
        return self._counts[code] + self._row[self._indices[code]].tobytes() + self._gap_names

    def encode(self, record_data: bytes, output: np.ndarray | None) -> bytes:
        """The boundary record with the header of the 128-byte `record_data`.

        `output` is a finite row of the network's output. For None, the lengths are the training
        labels' means, and their sigmas the labels' ranges.
        """
        magic = BOUNDARY_FORMAT.magic
        body = self._fallback_body if output is None else self._encode_body(output)
        return append_checksum(magic + record_data[len(magic) : HEADER_SIZE] + body)
