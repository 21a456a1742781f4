"""The settings of a simulated vessel and its camera's view. The defaults have HL-3's size."""

from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta

_DOME_POINT_COUNT = 65


class Vessel(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A D-shaped torus around a central column, built for its largest plasma."""

    major_radius: Annotated[float, Meta(ge=0.2, le=10)] = 1.78
    minor_radius: Annotated[float, Meta(ge=0.05, le=3.5)] = 0.65
    max_elongation: Annotated[float, Meta(ge=1.2, le=2.8)] = 1.8
    max_triangularity: Annotated[float, Meta(ge=0.1, le=0.8)] = 0.5
    reflectivity: Annotated[float, Meta(ge=0, le=1)] = 0.5
    layout_seed: Annotated[int, Meta(ge=0)] = 0
    """Seeds the positions of the tiles, ports, windows and gas valves."""
    outline_variety: Annotated[float, Meta(ge=0, le=1.5)] = 1.0
    """How much outlines with the same six parameters differ. At 1, about as real ones do."""

    def __post_init__(self) -> None:
        if self.major_radius < 1.2 * self.minor_radius:
            raise ValueError('major_radius must be at least 1.2 times minor_radius')

    @property
    def column_radius(self) -> float:
        return self.major_radius - 1.05 * self.minor_radius

    @property
    def shoulder_radius(self) -> float:
        """Where the flat top and bottom end, and the curved outer wall starts."""
        return self.major_radius - 0.2 * self.minor_radius

    @property
    def outer_radius(self) -> float:
        return self.major_radius + 1.4 * self.minor_radius

    @property
    def half_height(self) -> float:
        return self.minor_radius * (self.max_elongation + 0.6)

    def build_wall(self) -> np.ndarray:
        """(n, 2) points (r, z), anticlockwise. The outer wall is a superellipse of exponent 3."""
        angle = np.linspace(-np.pi / 2, np.pi / 2, _DOME_POINT_COUNT)
        unit = np.column_stack([np.cos(angle), np.sin(angle)])
        unit /= np.linalg.norm(unit, ord=3, axis=1, keepdims=True)
        size = [self.outer_radius - self.shoulder_radius, self.half_height]
        column = [[self.column_radius, self.half_height], [self.column_radius, -self.half_height]]
        return np.vstack([unit * size + [self.shoulder_radius, 0], column])


class View(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An equidistant fisheye at the outer wall, aimed at the column unless turned."""

    field_deg: Annotated[float, Meta(ge=30, le=190)] = 150.0
    """Across the width of the image."""
    height: Annotated[float, Meta(ge=-0.5, le=0.5)] = 0.03
    """As a fraction of the vessel's half height."""
    yaw_deg: Annotated[float, Meta(ge=-80, le=80)] = 4.0
    pitch_deg: Annotated[float, Meta(ge=-60, le=60)] = -2.0
    roll_deg: Annotated[float, Meta(ge=-180, le=180)] = 0.0
