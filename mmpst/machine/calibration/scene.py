"""The input of a calibration: frames, their plasma boundaries, and the vessel."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely

from mmpst.camera.spec import Crop
from mmpst.machine.description import build_occluder
from mmpst.machine.lens import ImageSize
from mmpst.machine.rays import PoloidalGrid
from mmpst.machine.view import View
from mmpst.plasma.boundary import Boundary
from mmpst.plasma.outline import resample_outline

OUTLINE_POINT_COUNT = 96
_SATURATION_LEVEL = 0.97
# Without a wall, the vessel is taken to reach this many minor radii past all outlines, in R and Z.
_VESSEL_MARGINS = np.array([0.6, 0.9])
# In minor radii. The time to trace a ray is proportional to the occluder's vertex count.
_OCCLUDER_TOLERANCE = 0.004
_MIN_GROUP_COUNT = 6


@dataclass(frozen=True)
class LabelledFrame:
    image: np.ndarray
    """(height, width) grey levels, as fractions of full scale."""
    saturated_mask: np.ndarray
    boundary: Boundary
    shot_index: int
    has_outline: bool
    """False if `boundary` was built from the six shape parameters."""
    caption: str

    @classmethod
    def from_channels(
        cls,
        channels: np.ndarray,
        boundary: Boundary,
        shot_index: int = 0,
        has_outline: bool = True,
        caption: str = '',
    ) -> LabelledFrame:
        """`channels` is (channels, height, width), as fractions of full scale."""
        image = channels.mean(axis=0, dtype=np.float32)
        saturated_mask = channels.max(axis=0) > _SATURATION_LEVEL
        return cls(image, saturated_mask, boundary, shot_index, has_outline, caption)


@dataclass(frozen=True)
class Scene:
    frames: Sequence[LabelledFrame]
    """Ordered so that the first few differ most in shape: coarse stages use only those."""
    wall: np.ndarray | None
    frame_size: ImageSize
    crop: Crop
    """The part of the camera's frame that the images show, at any resolution."""

    @property
    def image_size(self) -> ImageSize:
        """The crop's size. A calibration works in the crop's coordinates throughout."""
        return self.crop[2:]

    @property
    def has_outlines(self) -> bool:
        return all(frame.has_outline for frame in self.frames)

    def crop_view(self, view: View) -> View:
        return View(view.pose, view.lens.crop_image(self.crop, self.frame_size))

    def uncrop_view(self, view: View) -> View:
        window = (-self.crop[0], -self.crop[1], *self.frame_size)
        return View(view.pose, view.lens.crop_image(window, self.image_size))

    @cached_property
    def outlines(self) -> np.ndarray:
        """(frames, OUTLINE_POINT_COUNT, 2)."""
        return np.array(
            [resample_outline(frame.boundary.outline, OUTLINE_POINT_COUNT) for frame in self.frames]
        )

    @cached_property
    def group_indices(self) -> np.ndarray:
        """Frames that share errors: those of a shot, or with few shots, those of similar shape."""
        shot_indices = np.array([frame.shot_index for frame in self.frames])
        if len(np.unique(shot_indices)) >= _MIN_GROUP_COUNT:
            return shot_indices
        offsets = self.outlines[:, None] - self.outlines[:_MIN_GROUP_COUNT]
        indices = np.square(offsets).sum(axis=(2, 3)).argmin(axis=1)
        # Identical outlines would otherwise leave a single group.
        indices[:_MIN_GROUP_COUNT] = np.arange(len(indices))[:_MIN_GROUP_COUNT]
        return indices

    @cached_property
    def plasma_box(self) -> np.ndarray:
        """The lower and upper corner (R, Z) of a box around all outlines."""
        return np.array([self.outlines.min(axis=(0, 1)), self.outlines.max(axis=(0, 1))])

    @property
    def minor_radius(self) -> float:
        """Half the width of `plasma_box`, which is the unit of the light model's lengths."""
        return float(np.ptp(self.plasma_box[:, 0]) / 2)

    @cached_property
    def _wall_occluder(self) -> np.ndarray:
        assert self.wall is not None
        polygon = shapely.Polygon(build_occluder(self.wall))
        polygon = polygon.simplify(_OCCLUDER_TOLERANCE * self.minor_radius)
        return np.array(polygon.exterior.coords)[:-1]

    def get_occluder(self, column_radius: float, camera_radius: float = math.inf) -> np.ndarray:
        """The wall's occluder; without a wall, a box around the outlines from `column_radius`.

        The box ends at `camera_radius`, unless that would cut an outline.
        """
        if self.wall is not None:
            return self._wall_occluder
        margins = _VESSEL_MARGINS * self.minor_radius
        bottom = self.plasma_box[0, 1] - margins[1]
        outer, top = self.plasma_box[1] + margins
        outer = min(outer, max(camera_radius, self.plasma_box[1, 0]))
        return np.array(
            [[column_radius, bottom], [outer, bottom], [outer, top], [column_radius, top]]
        )

    def build_grid(self, cells_per_minor_radius: float) -> PoloidalGrid:
        """A grid over the part of the vessel in which the light model has emission."""
        margin = self.minor_radius * np.array([[-0.25, -0.7], [0.3, 0.7]])
        box = self.plasma_box + margin
        box[0, 0] = max(box[0, 0], 0)
        return PoloidalGrid.from_polygon(box, self.minor_radius / cells_per_minor_radius)

    def scale_image_size(self, pixel_count: float) -> ImageSize:
        """A size of about `pixel_count` pixels with the frames' aspect ratio."""
        width, height = self.image_size
        scale = math.sqrt(pixel_count / (width * height))
        return max(round(width * scale), 4), max(round(height * scale), 4)
