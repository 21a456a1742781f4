"""What `mmpst benchmark scenarios` and `mmpst benchmark mast` share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from tabulate import tabulate

from mmpst import __version__
from mmpst.deploy.export import write_bundle
from mmpst.deploy.preparation import prepare_model
from mmpst.engine.training import train_model
from mmpst.errors import InputError
from mmpst.files import compute_short_hash, read_json
from mmpst.models.checkpoint import load_checkpoint
from mmpst.outputs import check_output, write_results
from mmpst.plasma.targets import SHAPE_SLICE, SHAPE_TARGETS
from mmpst.realtime import ShotPredictor
from mmpst.report.frame_errors import find_silent_errors
from mmpst.report.metrics import to_display_units
from mmpst.report.scoring import Score

_MANIFEST_NAME = 'benchmark.json'
_MAX_USABLE_SIGMA_M = 0.03


class Row(msgspec.Struct):
    """Errors include flagged frames. Fractions are of all labelled frames."""

    model: str
    frames: str
    frame_count: int
    boundary_cm: float
    shape_mae: dict[str, float]
    flagged_fraction: float | None = None
    """None for a model without checks, as are the next two."""
    usable_fraction: float | None = None
    """Good, with sigmas of R, Z and a under 3 cm."""
    silent_fraction: float | None = None

    @classmethod
    def from_score(cls, model: str, frames: str, score: Score) -> Row:
        fractions = []
        if not np.isnan(score.sigmas).all():
            is_usable = score.is_good & (score.sigmas[:, :3] < _MAX_USABLE_SIGMA_M).all(axis=1)
            masks = ~score.is_good, is_usable, find_silent_errors(score)
            fractions = [float(mask.mean()) for mask in masks]
        mae = to_display_units(score.mae[SHAPE_SLICE], SHAPE_TARGETS)
        boundary_cm = score.summarize_errors()['boundary_cm']
        return cls(model, frames, score.frame_count, boundary_cm, mae, *fractions)


class Table(msgspec.Struct):
    title: str
    rows: list[Row]

    def __str__(self) -> str:
        header = ('Model', 'Frames', 'Count', 'boundary_cm', *SHAPE_TARGETS.display_names)
        cells = [
            (
                row.model,
                row.frames,
                row.frame_count,
                row.boundary_cm,
                *row.shape_mae.values(),
                row.flagged_fraction,
                row.usable_fraction,
                row.silent_fraction,
            )
            for row in self.rows
        ]
        formats = (*[''] * 3, *['.2f'] * 4, *['.3f'] * 3, *['.1%'] * 3)
        header += ('Flagged', 'Usable', 'Silent')
        return f'{self.title}\n\n{tabulate(cells, header, floatfmt=formats, missingval="-")}'


def claim_work_directory(work_dir: Path, inputs: object) -> None:
    """Refuses a directory that holds anything but this benchmark's work on the same `inputs`."""
    path, expected = work_dir / _MANIFEST_NAME, compute_short_hash((__version__, inputs))
    if not path.exists():
        check_output(work_dir)
        write_results(path, dict(inputs=expected))
    elif read_json(path, dict[str, Any]).get('inputs') != expected:
        raise InputError(f'{work_dir}: holds a benchmark of other data; name another `work_dir`.')


def prepare_predictor(
    directory: Path,
    frame_budget: int | None,
    cfg_options: dict[str, Any] | None = None,
    equilibria: Sequence[Path] = (),
    **arguments: Any,
) -> ShotPredictor:
    """Trains and exports pst_nano in `directory`, and resumes or reuses an earlier call's work."""
    bundle = directory / 'bundle'
    if not bundle.exists():
        options = {'train_cfg.frames': frame_budget} if frame_budget else {}
        checkpoint = train_model(
            'pst_nano',
            work_dir=directory / 'run',
            resume=True,
            cfg_options=options | (cfg_options or {}),
            equilibria=equilibria,
            **arguments,
        )
        write_bundle(prepare_model(load_checkpoint(checkpoint)), bundle)
    return ShotPredictor(bundle)
