"""`mmpst demo`: the shipped model on newly simulated shots."""

import tempfile
import time
from pathlib import Path

import numpy as np

from mmpst.errors import InputError
from mmpst.outputs import check_output
from mmpst.realtime import ShapeEstimator
from mmpst.report.page import PAGE_FILE, write_page
from mmpst.report.scoring import format_mae_table
from mmpst.report.study import Study
from mmpst.shots.folder import Shot
from mmpst.simulation.campaign import Campaign, simulate_campaign
from mmpst.weights import DEMO_BUNDLE

TRAINING_SEED = 8
"""Of the demo bundle's training shots. At other frame times, shot identity cannot match them."""


def run_demo(out: Path, seed: int) -> str:
    """Writes the report to `out`, and returns a summary."""
    check_output(out, PAGE_FILE)
    if seed == TRAINING_SEED:
        raise InputError(
            f'`seed` {seed} simulates the discharges that the model was trained on; give another.'
        )
    with tempfile.TemporaryDirectory() as directory:
        data = Path(directory, 'shots')
        simulate_campaign(data, Campaign(shots=2, frames=150, seed=seed))
        study = Study(DEMO_BUNDLE, data)
        study.name, study.data = 'pst_nano, as shipped', Path(f'the simulator, seed {seed}')
        write_page(study, out)
        estimator = ShapeEstimator(DEMO_BUNDLE)
        latency_s = _measure_median_latency_s(estimator, study.shots[0])
    score = study.score
    table = format_mae_table(
        {'pst_nano': score, 'always the mean': score.score_constant(study.card.label_mean)}
    )
    return (
        f'{score.frame_count} frames of 2 new SYNTHETIC shots (seed {seed}); '
        f'{1 - score.flagged_fraction:.0%} have quality good.\n{table}\n'
        f'A frame takes {1000 * latency_s:.2f} ms on {estimator.backend}.\n'
        f'{out}: open it in a browser.'
    )


def _measure_median_latency_s(estimator: ShapeEstimator, shot: Shot) -> float:
    durations_s = []
    frames = np.array(list(shot.frames()))
    for frame, exposure_ms in zip(frames, shot.exposure_ms, strict=True):
        start = time.perf_counter()
        estimator(frame, exposure_ms)
        durations_s.append(time.perf_counter() - start)
    return float(np.median(durations_s))
