import numpy as np
import scipy.stats

from mmpst.camera.spec import Camera
from mmpst.simulation.sensor import (
    FULL_WELL_ELECTRONS,
    READ_NOISE_ELECTRONS,
    digitise_signal,
    draw_tabulated_noise,
)


def test_shot_noise_is_poisson_and_sensor_saturates():
    light = np.repeat(np.float32([0.1, 0.6, 1.5]), 20001).reshape(3, -1)
    noise = draw_tabulated_noise(light.shape, np.random.default_rng(0))
    frame = digitise_signal(light, Camera(16, 16, 'Mono16'), 0.02, noise)
    electrons = frame / 65535 * FULL_WELL_ELECTRONS
    expected = light[:2, 0] * FULL_WELL_ELECTRONS + READ_NOISE_ELECTRONS**2
    np.testing.assert_allclose(electrons[:2].var(axis=1), expected, rtol=0.05)
    assert (frame[2] == 65535).all()


def test_tabulated_noise_is_white_and_normal():
    noise = draw_tabulated_noise((100_000,), np.random.default_rng(0))
    assert scipy.stats.kstest(noise, 'norm').pvalue > 0.01
    assert abs(np.corrcoef(noise[1:], noise[:-1])[0, 1]) < 0.01
