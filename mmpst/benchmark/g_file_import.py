"""`mmpst benchmark import`: the time to import g-files, with outlines and X-points."""

import tempfile
import time
from pathlib import Path

import msgspec
import numpy as np
from tabulate import tabulate

from mmpst.apis.importing import import_shots
from mmpst.benchmark.environment import describe_machine
from mmpst.plasma.boundary import Topology
from mmpst.shots.folder import read_shot

_FILE_COUNTS = (10, 750, 3000)
"""The first import loads the libraries, and is not reported."""
_GRID_SIZE, _OUTLINE_SIDE_POINTS, _SHOT = 129, 60, 30421


class ImportTiming(msgspec.Struct):
    file_count: int
    wall_s: float
    cpu_s: float


class ImportResults(msgspec.Struct):
    machine: str
    timings: list[ImportTiming]

    def __str__(self) -> str:
        rows = [(*msgspec.structs.astuple(t), 1000 * t.cpu_s / t.file_count) for t in self.timings]
        headers = f'{_GRID_SIZE}x{_GRID_SIZE} g-files', 'Wall (s)', 'CPU (s)', 'CPU per file (ms)'
        return f'{self.machine}\n{tabulate(rows, headers, floatfmt=".1f")}'


def measure_import(file_counts: tuple[int, ...] = _FILE_COUNTS) -> ImportResults:
    """The files are synthetic, and in the page cache. One shot is imported on one core."""
    body = _format_lower_null()
    _, *timings = (_time_import(body, file_count) for file_count in file_counts)
    return ImportResults(describe_machine(), timings)


def _time_import(body: str, file_count: int) -> ImportTiming:
    with tempfile.TemporaryDirectory() as name:
        movie_path, labels_directory = Path(name, f'{_SHOT}.npy'), Path(name, 'efit')
        np.save(movie_path, np.zeros((2, 16, 16), np.uint8))
        labels_directory.mkdir()
        for time_ms in range(file_count):
            header = f'{f"  EFITD  # {_SHOT} {time_ms}ms":48}   3{_GRID_SIZE:4}{_GRID_SIZE:4}\n'
            (labels_directory / f'g{_SHOT:06}.{time_ms:05}').write_text(header + body)
        wall_start, cpu_start = time.perf_counter(), time.process_time()
        (directory,) = import_shots(
            movie_path,
            Path(name, 'data'),
            labels=labels_directory,
            pixel_format='Mono8',
            fps=1000,
            start=0,
        )
        wall_s, cpu_s = time.perf_counter() - wall_start, time.process_time() - cpu_start
        labels = read_shot(directory).labels
        boundaries = labels.boundaries if labels else None
        topologies = [boundary and boundary.topology for boundary in boundaries or ()]
    if topologies != [Topology.LOWER] * file_count:
        raise RuntimeError('an imported equilibrium lacks its lower X-point')
    return ImportTiming(file_count, wall_s, cpu_s)


def _format_lower_null() -> str:
    """A g-file of psi = x^2 + z^2 + 2 z^3 / 3 with x = (r - 1.7) / 0.9, less its first line."""
    r, z = np.linspace(0.9, 2.5, _GRID_SIZE), np.linspace(-1.4, 1.0, _GRID_SIZE)[:, None]
    psi = ((r - 1.7) / 0.9) ** 2 + z**2 + 2 * z**3 / 3
    heights = -0.25 + 0.75 * np.cos(np.linspace(0, np.pi, _OUTLINE_SIDE_POINTS))
    widths = 0.9 * np.sqrt(np.maximum(1 / 3 - heights**2 - 2 * heights**3 / 3, 0))
    outline = np.column_stack([1.7 + np.r_[widths, -widths[::-1]], np.r_[heights, heights[::-1]]])
    wall = np.array([[1.0, -1.3], [2.4, -1.3], [2.4, 0.9], [1.0, 0.9]])
    scalars = np.r_[1.6, 2.4, 1.7, 0.9, -0.2, 1.7, 0, 0, 1 / 3, 2, 1e6, np.zeros(9)]
    profile = np.ones(_GRID_SIZE)
    grid_text = ''.join(map(_format_block, [scalars, *[profile] * 4, psi, profile]))
    counts = f'{len(outline):5}{len(wall):5}\n'
    return grid_text + counts + _format_block(outline) + _format_block(wall)


def _format_block(values: np.ndarray) -> str:
    lines = (values.flat[start : start + 5] for start in range(0, values.size, 5))
    return ''.join(''.join(f'{value:16.9E}' for value in line) + '\n' for line in lines)
