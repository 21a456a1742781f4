"""The vector of camera parameters that a calibration fits, with its bounds and priors."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum

import numpy as np

from mmpst.errors import InputError
from mmpst.machine.calibration.scene import Scene
from mmpst.machine.lens import Lens, LensModel
from mmpst.machine.view import Pose, View


class Parameter(IntEnum):
    """Indices into the vector. Users name a parameter in lower case."""

    R = 0
    Z = 1
    YAW_DEG = 2
    PITCH_DEG = 3
    ROLL_DEG = 4
    FOCAL_LENGTH = 5
    PRINCIPAL_X = 6
    PRINCIPAL_Y = 7
    K1 = 8
    K2 = 9
    COLUMN_RADIUS = 10
    """Fitted only when there is no wall."""


PARAMETER_NAMES = tuple(parameter.name.lower() for parameter in Parameter)
_POSITIVE_PARAMETERS = ('r', 'focal_length', 'column_radius')
_MAX_KNOWN_MAGNITUDE = 360.0
_PRINCIPAL_POINT_WIDENING = 3.0
# tan(angle) = angle * (1 + angle^2 / 3 + ...), so a fisheye with this k1 is close to a pinhole.
PINHOLE_AS_FISHEYE_K1 = 1 / 3


@dataclass(frozen=True)
class Constraints:
    """What the user knows about the camera."""

    known: Mapping[str, float | tuple[float, float]] = field(default_factory=dict)
    """A value, or a range (low, high), for any of PARAMETER_NAMES."""
    lens_model: LensModel | None = None
    mirrored: bool = False

    def __post_init__(self) -> None:
        if self.lens_model not in (None, 'pinhole', 'fisheye'):
            raise InputError(f"`lens_model` is {self.lens_model!r}; use 'pinhole' or 'fisheye'.")
        for name, value in self.known.items():
            if name not in PARAMETER_NAMES:
                raise InputError(f'`known` names {name!r}; use {", ".join(PARAMETER_NAMES)}.')
            low, high = np.broadcast_to(value, 2)
            minimum = 0 if name in _POSITIVE_PARAMETERS else -_MAX_KNOWN_MAGNITUDE
            if not minimum < low <= high <= _MAX_KNOWN_MAGNITUDE:
                raise InputError(
                    f'`known` gives {name} as {value}; give a number or an ascending range between '
                    f'{minimum:g} and {_MAX_KNOWN_MAGNITUDE:g}, in metres, degrees or image widths.'
                )
            if name in ('k1', 'k2') and self.lens_model is None:
                raise InputError(
                    f'`known` gives {name}, which depends on the lens; set `lens_model`.'
                )


@dataclass(frozen=True)
class ParameterSpace:
    """Bounds and Gaussian priors. A parameter whose bounds are equal is fixed."""

    lens_model: LensModel
    mirrored: bool
    lower: np.ndarray
    upper: np.ndarray
    prior_mean: np.ndarray
    prior_sigma: np.ndarray
    fixed_view: View | None = None
    """Replaces all parameters of the camera."""

    @classmethod
    def from_scene(
        cls, scene: Scene, constraints: Constraints, lens_model: LensModel
    ) -> ParameterSpace:
        (inner, bottom), (outer, top) = scene.plasma_box
        a, middle, height = scene.minor_radius, (top + bottom) / 2, top - bottom
        is_pinhole = lens_model == 'pinhole'
        # Each row holds the lower bound, upper bound, prior mean and prior sigma.
        table = np.array(
            [
                [outer - 0.5 * a, outer + 8 * a, outer + a, 2 * a],
                [middle - height, middle + height, middle, height / 2],
                [-110, 110, 0, math.inf],
                [-85, 85, 0, math.inf],
                [-math.inf, math.inf, 0, math.inf],
                [0.15, 6, 1, math.inf],
                [-0.8, 0.8, 0, 0.1],
                [-0.8, 0.8, 0, 0.1],
                [-0.5, 0.3, -0.05, 0.1] if is_pinhole else [-0.15, 0.5, 0.05, 0.2],
                [-0.2, 0.3, 0, 0.03] if is_pinhole else [-0.1, 0.3, 0, 0.05],
                [0.2 * inner, 1.02 * inner, max(inner - 0.05 * a, 0.5 * inner), 0.1 * a],
            ]
        )
        for name, value in constraints.known.items():
            low, high = np.broadcast_to(value, 2)
            table[PARAMETER_NAMES.index(name)] = [low, high, (low + high) / 2, (high - low) or 1]
        # The table is for the whole frame, and the fit for the crop.
        centred = Lens(lens_model, 1.0).crop_image(scene.crop, scene.frame_size)
        table[Parameter.FOCAL_LENGTH : Parameter.K1] *= centred.focal_length
        table[Parameter.PRINCIPAL_X : Parameter.K1, :3] += np.array(centred.principal_point)[
            :, None
        ]
        if scene.wall is not None:
            table[Parameter.COLUMN_RADIUS, :3] = inner
        lower, upper, prior_mean, prior_sigma = table.T
        return cls(lens_model, constraints.mirrored, lower, upper, prior_mean, prior_sigma)

    def fix_view(self, view: View) -> ParameterSpace:
        """A space in which only the column's radius can be free."""
        is_camera = np.arange(len(Parameter)) != Parameter.COLUMN_RADIUS
        lower, upper = np.where(is_camera, self.prior_mean, [self.lower, self.upper])
        return replace(self, lower=lower, upper=upper, fixed_view=view)

    def widen_principal_point_prior(self) -> ParameterSpace:
        """The narrow prior stabilises coarse fits, but biases a fine one of an off-centre crop."""
        prior_sigma = self.prior_sigma.copy()
        prior_sigma[Parameter.PRINCIPAL_X : Parameter.K1] *= _PRINCIPAL_POINT_WIDENING
        return replace(self, prior_sigma=prior_sigma)

    @property
    def is_free(self) -> np.ndarray:
        return self.upper > self.lower

    def clip_to_bounds(self, values: np.ndarray) -> np.ndarray:
        """The roll is first taken to the turn that is nearest to its prior."""
        wrapped, centre = values.copy(), self.prior_mean[Parameter.ROLL_DEG]
        roll = values[..., Parameter.ROLL_DEG]
        wrapped[..., Parameter.ROLL_DEG] = (roll - centre + 180) % 360 - 180 + centre
        return np.clip(wrapped, self.lower, self.upper)

    def build_view(self, values: np.ndarray) -> View:
        if self.fixed_view is not None:
            return self.fixed_view
        r, z, yaw_deg, pitch_deg, roll_deg, focal_length, x, y, k1, k2, _ = values.tolist()
        pose = Pose(r, z, yaw_deg, pitch_deg, math.remainder(roll_deg, 360))
        return View(pose, Lens(self.lens_model, focal_length, (x, y), (k1, k2), self.mirrored))
