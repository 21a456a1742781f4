import numpy as np

from mmpst.camera.stacking import compute_stack_indices, estimate_frame_period


def test_stack_excludes_frames_before_pause_or_dropped_frame():
    time_s = np.array([0, 1, 2, 3, 50, 51, 53]) / 1000
    assert np.isclose(estimate_frame_period([time_s]), 0.001)
    assert compute_stack_indices(time_s, 3, 0.001).tolist() == [
        [0, 0, 0], [0, 0, 1], [0, 1, 2], [1, 2, 3], [4, 4, 4], [4, 4, 5], [6, 6, 6],
    ]  # fmt: skip
