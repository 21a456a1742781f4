from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmpst.plasma.targets import SHAPE_TARGETS
from mmpst.report.frame_selection import allocate_counts, rank_image_rows, select_trace_rows
from mmpst.report.predictions import Predictions
from mmpst.report.shot_result import Role, ShotResult

pytestmark = pytest.mark.filterwarnings('error')


def build_result(values, quality):
    count, time_s = len(values), np.arange(len(values)) / 1000
    sigmas, labels, zeros = np.ones((count, 6)), np.zeros((count, 6)), np.zeros(count, int)
    predictions = Predictions(SHAPE_TARGETS, zeros, time_s, values, sigmas, quality, labels, zeros)
    return ShotResult(SimpleNamespace(time_s=time_s), Role.SCORED, predictions)


@given(
    st.lists(
        st.tuples(st.integers(0, 5000), st.sampled_from([1, 20, 400])), min_size=1, max_size=20
    ),
    st.integers(0, 50_000),
)
def test_allocation_uses_the_total_without_exceeding_it(shots, total):
    sizes, weights = zip(*shots, strict=True)
    counts = allocate_counts(sizes, weights, total)
    assert (counts <= sizes).all()
    assert min(total, sum(sizes)) - len(sizes) <= counts.sum() <= total


@pytest.mark.parametrize('seed', range(5))
def test_selection_keeps_every_spike_and_flag(seed):
    rng, count = np.random.default_rng(seed), 6000
    values = rng.normal(0, 0.002, (count, 6)) + 0.3 * np.sin(np.linspace(0, 9, count))[:, None]
    values[2000:3000, 4] = np.nan
    spike_rows, flagged_rows = rng.choice(count, (2, 25), replace=False)
    # These are smaller than the slow variation, so most are not the extremes of their traces.
    values[spike_rows, rng.integers(0, 4, 25)] += rng.choice([-0.04, 0.04], 25)
    quality = np.full(count, 'good', object)
    quality[flagged_rows], values[flagged_rows] = 'unfamiliar', rng.normal(0, 1, (25, 6))
    rows = select_trace_rows(build_result(values, quality), 1e4 * values, [17], 300)
    assert len(rows) == 300
    assert {17, *spike_rows, *flagged_rows, *np.nanargmax(values, axis=0)} <= set(rows)


def test_images_favour_each_run_of_flags_and_spread_over_the_rest():
    quality = np.full(3000, 'good', object)
    quality[1000:2000], quality[[5, 2500]] = 'frozen', 'saturated'
    ranks = rank_image_rows(build_result(np.zeros((3000, 6)), quality), [42])
    order = np.argsort(ranks, kind='stable')
    assert set(order[:4]) == {42, 5, 1000, 2500}
    assert np.diff(np.sort(order[:150])).max() < 150
