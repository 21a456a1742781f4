"""Which planned equilibria a bundle can be trusted to measure."""

from collections import Counter
from collections.abc import Sequence

import msgspec
import numpy as np
from tabulate import tabulate

from mmpst.errors import InputError
from mmpst.files import PathLike
from mmpst.formats import read_flux_equilibria
from mmpst.formats.equilibrium import Equilibrium
from mmpst.machine.description import read_machine
from mmpst.plasma.card import DataCard
from mmpst.plasma.targets import SHAPE_SLICE, SHAPE_TARGETS
from mmpst.plasma.wall import check_wall_contains
from mmpst.realtime.backends import open_backend
from mmpst.realtime.bundle import Bundle, open_bundle
from mmpst.realtime.checks import GOOD, QualityChecker
from mmpst.report.frame_errors import SHAPE_TOLERANCES
from mmpst.simulation.warping.generator import FrameGenerator
from mmpst.simulation.warping.shape_pool import ShapePool, decode_boundaries

_FRAMES_PER_EQUILIBRIUM = 20
_MIN_GOOD_FRACTION = 0.8


class EquilibriumCoverage(msgspec.Struct):
    source: str
    shape: list[float]
    cause: str
    """Why it is not covered; empty if it is."""
    good_fraction: float | None = None
    """Of its generated frames, as are the next two; None if there are none."""
    error_m: float | None = None
    """The largest of the median errors of R, Z and a."""
    sigma_m: float | None = None
    """The largest of their median sigmas."""


class CoverageReport(msgspec.Struct):
    method: str
    equilibria: list[EquilibriumCoverage]

    def __str__(self) -> str:
        rows = [
            (
                item.source.encode('unicode_escape').decode(),
                *item.shape,
                *(
                    x if x is None else 100 * x
                    for x in (item.good_fraction, item.error_m, item.sigma_m)
                ),
                f'NO: {item.cause}' if item.cause else 'yes',
            )
            for item in self.equilibria
        ]
        header = ('', *SHAPE_TARGETS.columns, '% good', 'Error, cm', 'Sigma, cm', 'Covered')
        table = tabulate(rows, header, floatfmt=('', *['.2f'] * 6, '.0f', '.1f', '.1f'))
        covered_count = sum(not item.cause for item in self.equilibria)
        return f'{table}\n\n{covered_count} of {len(rows)} equilibria are covered, {self.method}.'


def check_coverage(bundle: PathLike | Bundle, equilibria: Sequence[PathLike]) -> CoverageReport:
    """Says which of the equilibria in these files and directories `bundle` covers.

    A bundle that covers the vessel is run on generated frames of each. Any other is trusted only
    within the range of its training shots.
    """
    bundle = open_bundle(bundle)
    planned = read_flux_equilibria(equilibria)
    card, checker = bundle.card, QualityChecker(bundle.card, bundle.manifest.thresholds)
    results = [
        EquilibriumCoverage(
            item.source, item.shape.tolist(), _find_range_cause(card, checker, item)
        )
        for item in planned
    ]
    if bundle.machine_path is None:
        return CoverageReport('judged only by the ranges of the training shots', results)
    frame_test = _FrameTest(bundle, checker)
    for equilibrium, result in zip(planned, results, strict=True):
        frame_test.run_equilibrium(equilibrium, result)
    return CoverageReport('judged on SYNTHETIC frames; expect larger errors on real ones', results)


def _find_range_cause(card: DataCard, checker: QualityChecker, equilibrium: Equilibrium) -> str:
    # Past the training range, predictions flatten at its edge, where they still pass the checks.
    rows = zip(
        SHAPE_TARGETS.columns, equilibrium.shape, card.label_min, card.label_max, strict=False
    )
    for column, value, low, high in rows:
        if not low <= value <= high:
            return f'{column} is outside {low:.2f} to {high:.2f}'
    assert equilibrium.boundary
    pool = ShapePool.from_boundaries([equilibrium.boundary], card.target_list, card.boundary_spec)
    values = np.where(np.isnan(pool.labels[0]), card.label_mean, pool.labels[0])
    perfect_output = np.concatenate([values, np.zeros_like(values), [1]]).astype(np.float32)
    quality = checker.check_output(perfect_output)
    return '' if quality is GOOD else f'even a perfect prediction is {quality}'


class _FrameTest:
    """Warps the light of the bundle's reference frames onto an equilibrium, and measures it."""

    def __init__(self, bundle: Bundle, checker: QualityChecker) -> None:
        assert bundle.machine_path
        card, self._layout = bundle.card, bundle.layout
        reference = bundle.load_reference()
        source_count = len(reference.image) if card.coverage == 'vessel' else 0
        known = decode_boundaries(
            card.target_list, reference.outputs[:, self._layout.values].astype(float), source_count
        )
        self._generator = FrameGenerator(
            read_machine(bundle.machine_path),
            card.reduction,
            reference.image[list(known)],
            list(known.values()),
        )
        self._exposure_ms = reference.exposure_ms[list(known) or [0]]
        self._backend = open_backend(bundle, 'auto', 'auto', 1)
        self._checker = checker

    def run_equilibrium(self, equilibrium: Equilibrium, result: EquilibriumCoverage) -> None:
        assert equilibrium.boundary
        try:
            check_wall_contains(self._generator.chamber.wall, equilibrium.boundary.outline, '', '')
        except InputError:
            result.cause = 'the wall does not hold it'
        if result.cause:
            return
        pool = ShapePool.from_boundaries([equilibrium.boundary], SHAPE_TARGETS, None)
        pool = pool.select_rows(np.zeros(_FRAMES_PER_EQUILIBRIUM, int))
        rng = np.random.default_rng(0)
        images, sources = self._generator.render_frames(pool.outlines, pool.x_point_flags, rng)
        outputs = self._backend.infer(images, self._exposure_ms[sources])
        qualities = Counter(map(self._checker.check_output, outputs))
        errors = np.median(np.abs(outputs[:, SHAPE_SLICE] - pool.labels), axis=0)
        result.good_fraction = qualities.pop(GOOD, 0) / len(outputs)
        result.error_m = float(errors[:3].max())
        result.sigma_m = float(np.median(outputs[:, self._layout.sigmas][:, :3], axis=0).max())
        if result.good_fraction < _MIN_GOOD_FRACTION:
            result.cause = f'its frames are {qualities.most_common(1)[0][0]}'
        elif (errors > SHAPE_TOLERANCES).any():
            column = SHAPE_TARGETS.columns[(errors / SHAPE_TOLERANCES).argmax()]
            result.cause = f'{column} is misread'
