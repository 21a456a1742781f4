"""`mmpst benchmark interfaces`: each command and the Python API, at two input sizes."""

import contextlib
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import msgspec
import psutil
from tabulate import tabulate

from mmpst.errors import InputError
from mmpst.formats.csv_table import write_table
from mmpst.parallel import track_progress
from mmpst.weights import DEMO_BUNDLE

_SHOT_COUNT, _FRAME_COUNT, _LONG_SHOT_FRAME_COUNT, _LABEL_ROW_COUNT = 10, 30, 500, 10_000
_API_SCRIPT = """
import sys, numpy as np
from mmpst.realtime import ShapeEstimator
estimator, frames = ShapeEstimator('bundle'), np.load('long/sim00001/frames.npy', 'r')
for index in range(int(sys.argv[1])):
    estimator(frames[index % 200], 1.0)
"""


class Cost(msgspec.Struct):
    seconds: float
    private_mb: float
    """Peak memory, including child processes and excluding mapped files."""


class InterfaceReport(msgspec.Struct):
    small: dict[str, Cost]
    large: dict[str, Cost]

    def __str__(self) -> str:
        rows = [
            (name, small.seconds, large.seconds, small.private_mb, large.private_mb)
            for (name, small), large in zip(self.small.items(), self.large.values(), strict=True)
        ]
        header = ('Small input', 's', 's, ten times', 'MB', 'MB, ten times')
        return tabulate(rows, header, floatfmt=('', '.2f', '.2f', '.0f', '.0f'))


def _build_commands(scale: int) -> dict[str, list[str]]:
    """Ordered so that each input is the output of an earlier command."""
    shots, frames = f'{_SHOT_COUNT} shots', f'{_LONG_SHOT_FRAME_COUNT} frames'
    lines = {
        '--help': '--help',
        'demo (one size)': 'demo --seed 1',
        f'simulate, {shots}': f'simulate raw --shots {_SHOT_COUNT * scale} --frames {_FRAME_COUNT}',
        f'simulate, 1 shot of {frames}': (
            f'simulate long --shots 1 --frames {_LONG_SHOT_FRAME_COUNT * scale}'
        ),
        f'labels, {_LABEL_ROW_COUNT} rows': 'labels sheet.csv --out labels.csv',
        f'import, {shots}': 'import raw --out data',
        f'inspect, {shots}': 'inspect data',
        f'train, 2 epochs of {shots}': (
            'train pst_nano --init pst_nano --data data --work-dir run --epochs 2'
        ),
        f'test, {shots}': 'test run',
        f'export, {shots}': 'export run --out bundle',
        f'predict, {frames}': 'predict bundle long/sim00001 --out shape.csv',
        f'predict --video, {frames}': 'predict bundle long/sim00001 --out s.csv --video s.mp4',
        f'report, {shots}': 'report bundle data --out report.html',
        f'serve, {frames}': 'serve bundle --source long/sim00001 --fps 2000 --sink file://record',
        'control, 1 discharge': f'control {shlex.quote(str(DEMO_BUNDLE))} --discharges {scale}',
    }
    commands = {name: ['-m', 'mmpst', *shlex.split(line)] for name, line in lines.items()}
    return commands | {'ShapeEstimator, 10000 calls': ['-c', _API_SCRIPT, str(10_000 * scale)]}


def measure_interfaces() -> InterfaceReport:
    costs = []
    for scale in (1, 10):
        with tempfile.TemporaryDirectory() as directory:
            header = 'time_ms', 'R_cm', 'Z_cm', 'a_cm', 'kappa', 'delta_u', 'delta_l'
            rows = (
                (index, 178 + index / 1e5, 1.5, 60.25, 1.5, 0.25, 0.35)
                for index in range(_LABEL_ROW_COUNT * scale)
            )
            write_table(Path(directory, 'sheet.csv'), header, rows)
            commands = _build_commands(scale)
            steps = track_progress(commands.items(), f'At scale {scale}', len(commands), 'command')
            costs.append(
                {name: measure_cost(arguments, Path(directory)) for name, arguments in steps}
            )
    return InterfaceReport(*costs)


def measure_cost(arguments: list[str], directory: Path) -> Cost:
    """The cost of a new Python process, with its cache in `directory`."""
    environment, peak_bytes = os.environ | dict(MMPST_CACHE=str(directory / 'cache')), 0
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        process = psutil.Popen(
            [sys.executable, *arguments],
            cwd=directory,
            env=environment,
            stdout=output,
            stderr=output,
        )
        while True:
            with contextlib.suppress(psutil.Error):
                memory_infos = (
                    member.memory_info() for member in (process, *process.children(recursive=True))
                )
                peak_bytes = max(
                    peak_bytes, sum(info.rss - getattr(info, 'shared', 0) for info in memory_infos)
                )
            with contextlib.suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
                status = process.wait(0.02)
                break
        seconds = time.perf_counter() - start
        if status:
            output.seek(0)
            raise InputError(f'{shlex.join(arguments)}: failed: {output.read().decode()[-300:]}')
    return Cost(seconds, peak_bytes / 2**20)
