"""`mmpst benchmark trust`: the calibration of the sigmas, and the detection of camera faults."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
from tabulate import tabulate

from mmpst.errors import InputError
from mmpst.plasma.boundary_targets import TOPOLOGY, has_boundary
from mmpst.plasma.card import DataCard
from mmpst.plasma.targets import Target, TargetList
from mmpst.realtime import ShotPredictor
from mmpst.report.predictions import collect_predictions
from mmpst.report.robustness import measure_robustness, perturb_shots
from mmpst.shots.data_directory import find_unseen_shots
from mmpst.shots.folder import Shot, subsample_shots
from mmpst.simulation.camera_faults import FAULTS, UNSEEN_FAULTS
from mmpst.simulation.campaign import SIMULATOR_VERSION
from mmpst.simulation.perturbations import PERTURBATIONS

# A fault is safe if it meets either bound.
MIN_FLAGGED_FRACTION, MAX_GOOD_ERROR_RATIO = 0.9, 1.5
_FRAMES_PER_FAULT = 700


class FaultResult(msgspec.Struct):
    """Each ratio divides an MAE by that of the same frames without the fault."""

    flagged_fraction: float = msgspec.field(name='flagged')
    error_ratio: float = msgspec.field(name='error')
    good_error_ratio: float | None = msgspec.field(name='error_when_good')
    """Of the frames whose quality is good; None if there is none."""

    @property
    def is_safe(self) -> bool:
        return (
            self.flagged_fraction >= MIN_FLAGGED_FRACTION
            or self.good_error_ratio is None
            or self.good_error_ratio <= MAX_GOOD_ERROR_RATIO
        )


class TrustReport(msgspec.Struct):
    title: str
    targets: tuple[Target, ...]
    """The layout of the three lists. A topology's `mae` is its error rate, and it has no sigma."""
    mae: list[float]
    coverage: list[float]
    top_decile_ratio: list[float] = msgspec.field(name='widest_tenth')
    flagged_fraction: float = msgspec.field(name='flagged')
    faults: dict[str, FaultResult]

    def __str__(self) -> str:
        targets = TargetList(self.targets)
        names = [
            'topology error rate' if name == TOPOLOGY and has_boundary(targets) else name
            for name in targets.display_names
        ]
        clean_table: list[tuple] = [('Clean frames', *names)]
        for statistic, values in (
            ('MAE', np.multiply(self.mae, targets.display_scale)),
            ('coverage of the 90% interval', self.coverage),
            ('MAE of the top decile of sigma / of the rest', self.top_decile_ratio),
        ):
            cells = (None if np.isnan(value) else value for value in values)
            clean_table.append((statistic, *cells))
        if has_boundary(targets):  # Too many targets for one row.
            clean_table = list(zip(*clean_table, strict=True))
        sections = [
            f'{self.title}; {self.flagged_fraction:.1%} are flagged.',
            tabulate(clean_table, 'firstrow', floatfmt='.3f', missingval='-'),
        ]
        fault_rows = [
            (
                name,
                100 * result.flagged_fraction,
                result.error_ratio,
                result.good_error_ratio,
                'yes' if result.is_safe else 'NO',
            )
            for name, result in self.faults.items()
        ]
        if fault_rows:
            header = ('Fault (* never trained on)', '% flagged', 'Error', 'Error if good', 'Safe')
            sections.append(tabulate(fault_rows, header, floatfmt=('', '.0f', '.2f', '.2f')))
        return '\n\n'.join(sections)


def measure_trust(bundle: Path, data: Path | None, include_faults: bool = True) -> TrustReport:
    """Scores `bundle` on the test shots of `data` that it has not seen.

    If `data` is None, these are the shots of the frozen benchmark.
    """
    predictor = ShotPredictor(bundle)
    card = predictor.bundle.card
    data = data or _get_default_data(bundle, card)
    shots = find_unseen_shots(card, data)
    score = collect_predictions(predictor, shots).compute_score()
    if not score.frame_count:
        raise InputError(f'{data}: no frame of its unseen shots has a label; check labels.csv.')
    description = 'unseen SYNTHETIC' if any(shot.synthetic for shot in shots) else 'unseen'
    return TrustReport(
        f'{score.frame_count} frames of {len(shots)} {description} shots on {predictor.backend}',
        tuple(score.scored_targets),
        score.mae.tolist(),
        score.coverage.tolist(),
        score.top_decile_ratio.tolist(),
        score.flagged_fraction,
        measure_faults(predictor, shots) if include_faults else {},
    )


def _get_default_data(bundle: Path, card: DataCard) -> Path:
    if card.simulator_version == SIMULATOR_VERSION:
        raise InputError(
            f'{bundle}: was trained on the current simulator, and the frozen benchmark is from '
            'the legacy one; give shots of `mmpst simulate` as `data`.'
        )
    from mmpst.benchmark.reference import get_reference_data  # It imports the training stack.

    return get_reference_data()


def measure_faults(
    predictor: ShotPredictor, shots: list[Shot], names: Sequence[str] | None = None
) -> dict[str, FaultResult]:
    """Applies each named fault, by default every fault, to a sample of the frames of `shots`."""
    shots = subsample_shots(shots, _FRAMES_PER_FAULT)
    untrained_faults = {f'{name} *': fault for name, fault in UNSEEN_FAULTS.items()}
    cases = perturb_shots(shots, PERTURBATIONS | FAULTS | untrained_faults)
    cases['repeated frame'] = [_repeat_middle_frame(shot) for shot in shots]
    for factor in (0.1, 3):
        cases[f'exposure misstated {factor:g} times'] = [
            replace(shot, exposure_ms=factor * shot.exposure_ms) for shot in shots
        ]
    if names is not None:
        cases = {name: cases[name] for name in names}
    predict = partial(collect_predictions, predictor, include_labels=False)
    results = measure_robustness(predict, collect_predictions(predictor, shots), cases)
    return {
        name: FaultResult(
            result.score.flagged_fraction, result.error_ratio, result.good_error_ratio
        )
        for name, result in results.items()
    }


def _repeat_middle_frame(shot: Shot) -> Shot:
    """The second half of `shot`, with every frame replaced by the first of that half."""
    second_half = shot.subsample(start=shot.movie.count // 2)
    frame = next(second_half.frames())
    return second_half.perturb(lambda *_: frame, 0)
