"""The radial force balance of a massless plasma, with its coil, power supply and wall."""

import math
from dataclasses import dataclass

MU_0 = 4e-7 * math.pi
_DIFFERENCE_STEP_M = 1e-6


@dataclass(frozen=True)
class PlantSettings:
    """Round numbers for a machine of HL-3's size. They are not HL-3's."""

    current_a: float = 5e5
    internal_inductance: float = 1.0
    field_index: float = 0.2
    """The vertical field falls with R to this power."""
    supply_s: float = 0.001
    coil_s: float = 0.05
    wall_s: float = 0.01
    supply_limit_t: float = 0.04
    """The supply's largest output, as the steady-state field that it gives."""


class Plant:
    """Starts in equilibrium at `r`. Fields are in tesla, and push the plasma inwards."""

    def __init__(
        self, settings: PlantSettings, r: float, a: float, beta_p: float, wall_radius: float
    ) -> None:
        self._settings, self._start_r = settings, r
        self.r = self._wall_filtered_r = r
        max_shift = min(wall_radius, r) / 2
        self._min_r, self._max_r = r - max_shift, r + max_shift
        self._programmed_field = self._compute_shafranov_field(r, a, beta_p)
        self._supply_field = self._wall_filtered_field = self.coil_field = 0.0
        # The field of a line current's image in a cylinder, per metre of displacement.
        self._image_stiffness = MU_0 * settings.current_a / (2 * math.pi * wall_radius**2)

    def advance_time(self, command_t: float, a: float, beta_p: float, step_s: float) -> None:
        settings = self._settings
        command_t = min(max(command_t, -settings.supply_limit_t), settings.supply_limit_t)
        self._supply_field += (command_t - self._supply_field) * step_s / settings.supply_s
        self.coil_field += (self._supply_field - self.coil_field) * step_s / settings.coil_s
        # The wall's eddy currents delay both the coil's field and the plasma's displacement.
        field_lag = self.coil_field - self._wall_filtered_field
        self._wall_filtered_field += field_lag * step_s / settings.wall_s
        self._wall_filtered_r += (self.r - self._wall_filtered_r) * step_s / settings.wall_s
        # One Newton step restores the force balance.
        excess = self._compute_excess_field(self.r, a, beta_p)
        change = self._compute_excess_field(self.r + _DIFFERENCE_STEP_M, a, beta_p) - excess
        r = self.r - excess * _DIFFERENCE_STEP_M / change
        self.r = min(max(r, self._min_r), self._max_r)  # An unstable loop ends at the wall.

    def _compute_shafranov_field(self, r: float, a: float, beta_p: float) -> float:
        """The vertical field that holds the plasma at `r`."""
        hoop_factor = math.log(8 * r / a) + beta_p + self._settings.internal_inductance / 2 - 1.5
        return MU_0 * self._settings.current_a / (4 * math.pi * r) * hoop_factor

    def _compute_excess_field(self, r: float, a: float, beta_p: float) -> float:
        decay = (self._start_r / r) ** self._settings.field_index
        applied_field = (self._programmed_field + self._wall_filtered_field) * decay
        eddy_field = self._image_stiffness * (r - self._wall_filtered_r)
        return applied_field + eddy_field - self._compute_shafranov_field(r, a, beta_p)
