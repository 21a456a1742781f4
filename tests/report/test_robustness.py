import numpy as np
import pytest

from mmpst.plasma.targets import SHAPE_TARGETS
from mmpst.report.predictions import Predictions
from mmpst.report.robustness import measure_robustness


def build_predictions(frames):
    """From (shot index, time, error, quality) tuples."""
    shot_index, time_s, errors, quality = map(np.array, zip(*frames, strict=True))
    values = np.tile(errors[:, None], 6)
    return Predictions(
        SHAPE_TARGETS, shot_index, time_s, values, values, quality, 0 * values, 0 * shot_index
    )


def test_error_ratios_compare_the_same_frames():
    clean = [(0, 0.1, 1.0, 'good'), (0, 0.2, 9.0, 'good'), (1, 0.1, 5.0, 'good')]
    cases = {
        # Divided by the clean MAE of all frames, the good frame's ratio would be 0.4, not 2.
        'hard frames flagged': [
            (0, 0.1, 2.0, 'good'),
            (0, 0.2, 9.0, 'frozen'),
            (1, 0.1, 7.0, 'frozen'),
        ],
        'subset': [(1, 0.1, 15.0, 'frozen')],
    }
    results = measure_robustness(build_predictions, build_predictions(clean), cases)
    result = results['hard frames flagged']
    assert result.good_error_ratio == pytest.approx(2)
    assert result.error_ratio == pytest.approx(18 / 15)
    assert result.score.flagged_fraction == pytest.approx(2 / 3)
    assert results['subset'].error_ratio == pytest.approx(3)
    assert results['subset'].good_error_ratio is None
