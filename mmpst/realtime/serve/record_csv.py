"""The CSV files of `serve --record`: a prediction CSV, with the service's columns at the end."""

import csv
import logging
import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from mmpst.errors import InputError
from mmpst.files import PathLike
from mmpst.plasma.boundary_targets import BOUNDARY, TOPOLOGIES, TOPOLOGY, X_POINT_NAMES
from mmpst.plasma.card import DataCard
from mmpst.plasma.outline import BOUNDARY_POINT_COUNT
from mmpst.realtime.boundary_layout import BoundaryLayout
from mmpst.realtime.bundle import Bundle
from mmpst.realtime.checks import Quality
from mmpst.realtime.graph import OutputLayout
from mmpst.realtime.prediction_csv import build_prediction_header, format_prediction_row
from mmpst.realtime.serve.record_queue import Entry
from mmpst.realtime.shape import Shape

_SERVICE_COLUMNS = ('frame_number', 'age_ms', 'shot', 'start_known', 'bundle_id')
logger = logging.getLogger(__name__)


class RecordCsvWriter:
    """A write error, such as a full disk, ends the file, and `close` reports it.

    If `path` exists, a killed logger has begun it, and it is continued from `committed_size`.
    """

    def __init__(self, path: Path, card: DataCard, committed_size: int) -> None:
        self._path, self._synthetic = path, card.synthetic
        self._layout = OutputLayout(card.target_list)
        self._boundary = BoundaryLayout.from_card(card)
        self._error: OSError | None = None
        self._file: BinaryIO | None = None
        self.size = 0
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open('ab', buffering=0)
            self.size = self._file.truncate(min(committed_size, self._file.tell()))
        except OSError as error:
            self._error = error
        self._is_resumed = self.size > 0
        if not self._is_resumed:
            header = build_prediction_header(card.target_list, self._boundary)
            self._write_line(','.join((*header, *_SERVICE_COLUMNS)))

    def write_entry(self, entry: Entry) -> None:
        record, (name, start_known) = entry.record, entry.shot.identity
        if entry.output.size:
            shape = Shape.from_output(entry.output, self._layout, record.quality, self._boundary)
        else:
            shape = Shape._make((*record.values, record.sigma, record.quality))
        row = format_prediction_row(entry.time_s, shape, self._synthetic, self._boundary)
        self._write_line(
            f'{row},{record.frame_number},{record.age_ns / 1e6:.3f},'
            f'{name},{str(start_known).lower()},{record.bundle_id:016x}'
        )

    def _write_line(self, text: str) -> None:
        if self._error or not self._file:
            return
        data = f'{text}\n'.encode()
        try:
            while data:  # A short write precedes the error of a full disk.
                data = data[self._file.write(data) :]
            self.size = self._file.tell()
        except OSError as error:
            self._error = error

    def close(self) -> str:
        """Returns where the records are, for the shot's summary."""
        try:
            if self._file:
                with self._file:
                    self._file.truncate(self.size)  # Removes a partial row.
        except OSError as error:
            self._error = self._error or error
        if self._error:
            return f'{self._path} is incomplete: {self._error.strerror}.'
        prefix = "These counts start at the logger's restart. " if self._is_resumed else ''
        return f'{prefix}In {self._path}'


class ServedShot(NamedTuple):
    """One row per record. `values` and `sigmas` are in the layout of the card's `target_list`."""

    time_s: np.ndarray
    values: np.ndarray
    sigmas: np.ndarray
    quality: np.ndarray
    age_ms: np.ndarray


def read_served_shots(
    paths: PathLike | Iterable[PathLike], bundle: Bundle, names: Iterable[str] | None = None
) -> dict[str, ServedShot]:
    """The records that `bundle` served with the machine's shot and time, by shot name.

    Args:
        paths: CSV files of `serve --record`, or its directories. Other files in a directory are
            skipped with a warning. Of a shot that was served twice, the later records replace
            those that they overlap.
        names: The shots to read; by default, all.

    Raises:
        InputError: If there are no such records. It names the first file's cause.
    """
    paths = [Path(paths)] if isinstance(paths, str | os.PathLike) else list(map(Path, paths))
    files = [file for p in paths for file in (sorted(p.glob('*.csv')) if p.is_dir() else [p])]
    selected_names = None if names is None else set(names)
    parts: dict[str, list[ServedShot]] = {}
    rejections = []
    for file in files:
        first_row = _read_first_row(file)
        name = first_row.get('shot', '')
        if cause := _find_rejection(first_row, bundle, selected_names):
            rejections.append(f'{file}: {cause}.')
            if file in paths:
                raise InputError(rejections[-1])
        else:
            parts.setdefault(name, []).append(_read_records(file, bundle))
    if not parts:
        default = f'{paths[0]}: has no CSV file; give the directory of `mmpst serve --record`.'
        raise InputError(rejections[0] if rejections else default)
    if rejections:
        logger.warning(
            '%d of %d files are unused, as %s', len(rejections), len(files), rejections[0]
        )
    return {name: _merge_parts(shot_parts) for name, shot_parts in parts.items()}


def _read_first_row(path: Path) -> dict[str, str]:
    with path.open(encoding='utf-8-sig', errors='replace') as file:
        lines = [file.readline(csv.field_size_limit()) for _ in range(2)]
    return next(csv.DictReader(lines, restval=''), {})


def _find_rejection(row: dict[str, str], bundle: Bundle, names: set[str] | None) -> str | None:
    if not set(_SERVICE_COLUMNS) <= row.keys():
        return (
            f'has no records with the columns {", ".join(_SERVICE_COLUMNS)}; '
            'give a CSV as `mmpst serve --record` wrote it'
        )
    if not row['shot']:
        return 'has no machine shot; serve with --shot-file'
    if row['start_known'].lower() != 'true':
        return 'its times are not machine time; serve with --start, or a time in the --shot-file'
    if row['bundle_id'] != bundle.id:
        return f'was served by bundle {row["bundle_id"]!r}, not by {bundle.path}; give that bundle'
    if names is not None and row['shot'] not in names:
        return f'is of shot {row["shot"]!r}, which the data lacks; give data with that shot'
    return None


def _list_value_columns(bundle: Bundle) -> tuple[list[str], list[str]]:
    """The CSV's column for each value and for each sigma. The topology's are empty."""
    targets = bundle.card.target_list
    values = list(targets.columns)
    sigmas = [f'{column}_sigma' for column in values]
    if bundle.boundary_layout:
        points = [f'{BOUNDARY}_{index}' for index in range(BOUNDARY_POINT_COUNT)]
        for name, stems in {BOUNDARY: points, **{n: [n] for n in X_POINT_NAMES}}.items():
            columns = values[targets.slices[name]] = [f'{s}_{x}_m' for s in stems for x in 'rz']
            sigmas[targets.slices[name]] = [f'{column}_sigma' for column in columns]
        sigmas[targets.slices[BOUNDARY]] = [f'{point}_m_sigma' for point in points for _ in 'rz']
        values[targets.slices[TOPOLOGY]] = sigmas[targets.slices[TOPOLOGY]] = [''] * len(TOPOLOGIES)
    return values, sigmas


def _read_records(path: Path, bundle: Bundle) -> ServedShot:
    value_columns, sigma_columns = _list_value_columns(bundle)
    columns = ['time_s', 'age_ms', *value_columns, *sigma_columns]
    numbers, qualities, topologies = [], [], []
    with path.open(encoding='utf-8-sig', newline='') as file:
        reader = csv.DictReader(file)
        try:
            for row in reader:
                if row['bundle_id'] is None:  # The last row of a file that is being written.
                    continue
                row[''] = '0'  # The topology's cells, which are filled in below.
                if not math.isfinite(float(row['time_s'])):
                    raise ValueError('time_s is not finite')
                numbers.append(np.array([row[column] or 'nan' for column in columns], float))
                qualities.append(Quality(row['quality']).value)
                topologies.append(row.get(TOPOLOGY))
        except (ValueError, KeyError, csv.Error) as error:
            raise InputError(
                f'{path}, line {reader.line_num}: cannot be read ({error}); '
                'give the CSV as `mmpst serve --record` wrote it.'
            ) from None
    table = np.array(numbers)
    values, sigmas = np.hsplit(table[:, 2:], 2)
    if layout := bundle.boundary_layout:
        values[:, layout.topology] = [[name == t for t in TOPOLOGIES] for name in topologies]
    return ServedShot(table[:, 0], values, sigmas, np.array(qualities, object), table[:, 1])


def _merge_parts(parts: list[ServedShot]) -> ServedShot:
    """The result is sorted by time. A later part replaces the rows within its span."""
    merged = parts[0]
    for part in parts[1:]:
        is_kept = (merged.time_s < part.time_s.min()) | (merged.time_s > part.time_s.max())
        pairs = zip(merged, part, strict=True)
        merged = ServedShot._make(np.concatenate([old[is_kept], new]) for old, new in pairs)
    order = merged.time_s.argsort(kind='stable')
    return ServedShot._make(array[order] for array in merged)
