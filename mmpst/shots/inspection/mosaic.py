"""Whether frames that are declared monochrome hold a Bayer mosaic."""

from collections.abc import Iterable, Iterator

import cv2
import numpy as np

from mmpst.errors import InputError
from mmpst.shots.folder import Shot

_SAMPLED_FRAME_COUNT = 12
# The difference between green and red or blue must exceed each of these: a fraction of the mean
# signal, a number of levels, standard errors, and a multiple of that between the two greens.
_MIN_CONTRAST, _MIN_LEVELS, _MIN_SIGMAS, _MIN_GREEN_RATIO = 0.08, 1.0, 8, 5


def find_mosaic_layouts(frame: np.ndarray) -> tuple[str, ...]:
    """The two layouts that fit the mosaic in `frame`, since red and blue look alike; or none."""
    image = frame[: len(frame) // 2 * 2, : frame.shape[1] // 2 * 2].astype(np.float32)
    # The 3x3 binomial filter removes exactly the patterns of period 2, and little of the scene.
    residual = (image - cv2.GaussianBlur(image, (3, 3), 0))[2:-2, 2:-2]
    sites = [residual[row::2, column::2] for row in (0, 1) for column in (0, 1)]
    means = np.array([site.mean() for site in sites])
    standard_error = max(site.std() for site in sites) / np.sqrt(sites[0].size)
    signal = image.mean() - image.min()
    threshold = max(_MIN_CONTRAST * signal, _MIN_LEVELS, _MIN_SIGMAS * standard_error)
    candidates = [
        (abs(means[first] - means[second]), np.abs(means - means[first]).max(), layouts)
        for first, second, layouts in (
            (0, 3, ('BayerGB', 'BayerGR')),
            (1, 2, ('BayerRG', 'BayerBG')),
        )
    ]
    green_difference, contrast, layouts = min(candidates)
    return layouts if contrast > max(threshold, _MIN_GREEN_RATIO * green_difference) else ()


def describe_mosaic(shot: Shot, layouts: tuple[str, ...]) -> str:
    names = ' or '.join(f'{layout}{shot.camera.format.bits}' for layout in layouts)
    return f'its frames show a Bayer mosaic, probably {names}, and are not {shot.camera.format}'


def iterate_without_mosaic(shot: Shot, frames: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Yields the `frames` of `shot`, and raises InputError if a monochrome one has a mosaic."""
    is_mono = shot.camera.format.layout == 'Mono'
    step = max(1, shot.movie.count // _SAMPLED_FRAME_COUNT)
    for index, frame in enumerate(frames):
        if is_mono and index % step == step // 2 and (layouts := find_mosaic_layouts(frame)):
            raise InputError(
                f'{shot.path}: {describe_mosaic(shot, layouts)}; name the format of its stored '
                'frames as `pixel_format`.'
            )
        yield frame
