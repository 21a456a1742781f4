import cv2
import numpy as np
import pytest

from mmpst.camera.pixel_format import PixelFormat
from mmpst.simulation.perturbations import (
    add_gas_puff,
    blur_frame,
    brighten_frame,
    dim_frame,
    shift_frame,
)

GB8, MONO8 = PixelFormat.parse('BayerGB8'), PixelFormat.parse('Mono8')


def test_brighten_frame_matches_opencv_convert_scale_abs():
    frame = np.arange(256, dtype=np.uint8).reshape(16, 16)
    expected = cv2.convertScaleAbs(frame, alpha=2, beta=10)
    np.testing.assert_array_equal(brighten_frame(frame, GB8, None), expected)


@pytest.mark.parametrize(
    ('perturb', 'divisor'), [(blur_frame, 1), (shift_frame, 1), (dim_frame, 3)]
)
def test_mosaic_colours_do_not_mix(perturb, divisor):
    frame = np.tile(np.uint8([[90, 30], [210, 90]]), (50, 100))
    np.testing.assert_array_equal(perturb(frame, GB8, np.random.default_rng(0)), frame // divisor)


def test_shift_frame_moves_by_2_5_percent_of_width():
    frame = np.zeros((200, 400), np.uint8)
    frame[99:102, 199:202] = 255
    moments = cv2.moments(shift_frame(frame, MONO8, np.random.default_rng(0)))
    x, y = moments['m10'] / moments['m00'], moments['m01'] / moments['m00']
    assert np.hypot(x - 200, y - 100) == pytest.approx(10, abs=0.1)


def test_gas_puff_is_local():
    result = add_gas_puff(np.full((200, 400), 20, np.uint8), MONO8, np.random.default_rng(0))
    assert (result.max(), np.median(result)) == (100, 20)
