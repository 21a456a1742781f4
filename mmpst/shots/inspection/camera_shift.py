"""Whether the camera's view shifted partway through the campaign."""

from collections.abc import Sequence

import numpy as np

_WINDOW_SHOTS, _MIN_SHOTS_PER_VIEW = 12, 3
# Fractions of the width. Augmentation makes a model tolerate a smaller shift.
_MIN_SHIFT, _MAX_SHIFT = 0.012, 0.3
_MIN_CORRELATION_GAIN = 0.12


def detect_camera_shifts(
    textures: Sequence[np.ndarray], aspect_ratio: float
) -> list[tuple[int, float]]:
    """The index of each first shot with a new view, and the shift as a fraction of the width.

    The plasma differs from shot to shot and the walls do not, so the mean texture of several shots
    is the vessel's. The means before and after a shift correlate only when one is translated.
    """
    gains, shifts = {}, {}
    for index in range(_MIN_SHOTS_PER_VIEW, len(textures) - _MIN_SHOTS_PER_VIEW + 1):
        before = np.array(textures[max(index - _WINDOW_SHOTS, 0) : index], np.float32).sum(axis=0)
        after = np.array(textures[index : index + _WINDOW_SHOTS], np.float32).sum(axis=0)
        gain, shift_y, shift_x = _estimate_shift(before, after)
        shift = float(np.hypot(shift_y / aspect_ratio, shift_x))
        if gain > _MIN_CORRELATION_GAIN and shift > _MIN_SHIFT:
            gains[index], shifts[index] = gain, shift
    detections: list[tuple[int, float]] = []
    for index in sorted(gains, key=gains.__getitem__, reverse=True):
        if all(abs(index - other_index) > _WINDOW_SHOTS for other_index, _ in detections):
            detections.append((index, shifts[index]))
    return sorted(detections)


def _estimate_shift(before: np.ndarray, after: np.ndarray) -> tuple[float, float, float]:
    """What the best shift adds to the correlation, and its y and x as fractions of the image."""
    first_spectrum, second_spectrum = (
        np.fft.rfft2(image) / (np.linalg.norm(image) + 1e-9)
        for image in (before - before.mean(), after - after.mean())
    )
    correlation = np.fft.irfft2(second_spectrum * first_spectrum.conj(), before.shape)
    shifts = np.fft.fftfreq(len(before))
    is_allowed = np.abs(shifts) <= _MAX_SHIFT
    masked = correlation * np.outer(is_allowed, is_allowed)
    row, column = np.unravel_index(masked.argmax(), before.shape)
    gain = correlation[row, column] - correlation[0, 0]
    return float(gain), float(shifts[row]), float(shifts[column])
