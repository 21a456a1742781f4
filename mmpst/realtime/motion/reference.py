"""What a bundle stores about its camera's view of the walls."""

from typing import NamedTuple

import numpy as np

from mmpst.realtime.motion.texture import get_grid_size

IMAGE_AXES = ('horizontal', 'vertical', 'roll', 'zoom')


class WallReference(NamedTuple):
    """Every field is an array, so that it is stored without pickle. G is the texture's side.

    A motion is a vector along IMAGE_AXES, then the lift if the machine was known, then terms that
    only bend the image. Turns are in frame widths, the roll in radians and the lift in metres.
    """

    template: np.ndarray
    """(G, G): the mean texture of the training frames."""
    flows: np.ndarray
    """(axes, 2, G, G): the offset (x, y) into `template` that each pixel sees, per unit motion."""
    limits: np.ndarray
    """The tolerated motion on each axis but the bending terms."""
    lift_noise: np.ndarray
    """The standard deviation of one frame's lift, times that frame's correlation."""
    contrast: np.ndarray
    """The scalar of `compute_texture`."""
    correlation_thresholds: np.ndarray
    """Under the first, the walls are not recognised. Under the second, they are searched for."""
    appearance: np.ndarray
    """(2, 2): the median and the spread of the statistics of `measure_appearance`."""
    shading: np.ndarray
    """(2, G, G): the same for its band-pass of the brightness."""

    @property
    def has_lift(self) -> bool:
        return self.limits.size > len(IMAGE_AXES)

    def is_valid(self, image_size: int) -> bool:
        """The kernels have no bounds checks, so their memory safety depends on this."""
        grid = (get_grid_size(image_size),) * 2
        limit_count, bending_count = (5, 2) if self.has_lift else (4, 4)
        flow_shape = (limit_count + bending_count, 2, *grid)
        shapes = [grid, flow_shape, (limit_count,), (), (), (2,), (2, 2), (2, *grid)]
        return (
            [array.shape for array in self] == shapes
            and all(array.dtype.kind == 'f' and np.isfinite(array).all() for array in self)
            and bool(self.limits.min() > 0)
        )
