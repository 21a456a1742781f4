"""One shot's plasma light, and the events that move it while the boundary stays where it is."""

from typing import Annotated, NamedTuple

import msgspec
import numpy as np
from msgspec import Meta

from mmpst.simulation.conditions import ShotConditions
from mmpst.simulation.signals import SmoothNoise, smoothstep

_FILAMENT_POOL_SIZE = 4096
# With this, the sharpest shots are as sharp as MAST's wide-angle camera.
_BLUR_FACTOR = 0.65
_ELM_DECAY_S = 0.0006
# A weaker ELM is neither rendered nor recorded.
_MIN_ELM_INTENSITY = 0.05
_H_MODE_TRANSITION_S, _MARFE_ONSET_S, _DETACHMENT_ONSET_S = 0.005, 0.03, 0.08

Probability = Annotated[float, Meta(ge=0, le=1)]


class EventProbabilities(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The probability that a shot has a period of each event."""

    elms: Probability = 0.5
    """An H-mode with ELMs. Like detachment, it shows only while the plasma is diverted."""
    marfe: Probability = 0.25
    detachment: Probability = 0.35


class Events(NamedTuple):
    """The intensity of each event in one frame: 0 without it, and about 1 at its height."""

    elm: float
    marfe: float
    detachment: float
    gas_puff: float
    h_mode: float


class PlasmaConditions(ShotConditions):
    """Lengths are in minor radii of the chamber.

    Args:
        event_span_s: When events can occur, such as the flat top; by default the whole shot.
    """

    def __init__(
        self,
        rng: np.random.Generator,
        duration_s: float,
        max_exposure_ms: float = 2.0,
        probabilities: EventProbabilities | None = None,
        event_span_s: tuple[float, float] | None = None,
    ) -> None:
        super().__init__(rng, duration_s, max_exposure_ms)
        self.blur *= _BLUR_FACTOR
        probabilities = probabilities or EventProbabilities()
        start_s, end_s = event_span_s or (0, duration_s)

        def draw_period(probability: float, min_fraction: float, max_fraction: float) -> np.ndarray:
            """Its start and end; an empty period if the shot has none."""
            length_s = rng.uniform(min_fraction, max_fraction) * (end_s - start_s)
            period_start_s = rng.uniform(start_s, end_s - length_s)
            return period_start_s + np.array([0, length_s if rng.random() < probability else 0])

        self._h_mode_s = draw_period(probabilities.elms, 0.4, 0.9)
        self._marfe_s = draw_period(probabilities.marfe, 0.15, 0.4)
        self._detachment_s = draw_period(probabilities.detachment, 0.2, 0.5)
        self._marfe_noise = SmoothNoise(rng, 1, (1.0, 8.0))
        h_mode_start_s, h_mode_end_s = self._h_mode_s
        elm_times_s = np.arange(h_mode_start_s, h_mode_end_s, 1 / rng.uniform(30, 120))[1:-1]
        self._elm_times_s = elm_times_s + rng.uniform(-0.002, 0.002, len(elm_times_s))
        self._elm_sizes = rng.uniform(0.8, 2.0, len(elm_times_s))

    def _draw_emission_parameters(self, rng: np.random.Generator) -> None:
        self.shell_depth = rng.uniform(0.0, 0.02)
        self.penetration_length = rng.uniform(0.03, 0.09)
        self.scrape_off_length = rng.uniform(0.012, 0.03)
        self.flux_weight = rng.uniform(0.1, 0.4)
        """At 1 the light's width follows the flux expansion, and at 0 it is constant in metres."""
        self.halo = rng.uniform(0.05, 0.3)
        self.column_glow = rng.uniform(0, 1) ** 2
        """The halo that runs up and down the wall from where a limited plasma touches it."""
        self.ballooning = rng.uniform(0, 1)
        """The outboard edge of a diverted plasma is brighter by the exponential of this."""
        self.core_glow = rng.uniform(0.05, 0.3)
        self.impurity = np.exp(0.5 * rng.normal())
        self.diverted_dimming = rng.uniform(0.3, 0.8)
        self.divertor_brightness = np.exp(0.4 * rng.normal())
        self.divertor_asymmetry = 0.3 + 0.4 * rng.normal()
        self.leg_width = rng.uniform(0.012, 0.03)
        self.target_brightness = rng.uniform(1, 6)
        self.power_decay_length = rng.uniform(0.025, 0.07)
        self.safety_factor = rng.uniform(3, 7) * rng.choice([-1, 1])
        """Its sign is the helicity of the field lines."""
        self.filament_contrast = rng.uniform(0.5, 1.5)
        self._filaments = rng.exponential(1.0, (3, _FILAMENT_POOL_SIZE))
        self._filaments[2] = rng.uniform(0.3, 1.7, _FILAMENT_POOL_SIZE)
        self._filaments[0] = rng.uniform(0, 2 * np.pi, _FILAMENT_POOL_SIZE)

    def get_filaments(self, generation: int, count: int) -> np.ndarray:
        """(3, count): toroidal phase, and radial offset and intensity relative to their means.

        A `generation` lasts one lifetime. It selects from a pool, by multiplicative hashing.
        """
        start = generation * 2654435761 % (_FILAMENT_POOL_SIZE - count)
        return self._filaments[:, start : start + count]

    def compute_events(self, time_s: float, is_diverted: bool) -> Events:
        """For the exposure that is centred on `time_s`."""

        def compute_intensity(period_s: np.ndarray, onset_s: float) -> float:
            elapsed_s = min(time_s - period_s[0], period_s[1] - time_s)
            return float(smoothstep(elapsed_s / onset_s)) if elapsed_s > 0 else 0.0

        marfe = compute_intensity(self._marfe_s, _MARFE_ONSET_S)
        gas_puff = float(self.compute_gas_flows(time_s).sum())
        if not is_diverted:
            return Events(0.0, marfe, 0.0, gas_puff, 0.0)
        detachment = compute_intensity(self._detachment_s, _DETACHMENT_ONSET_S)
        h_mode = compute_intensity(self._h_mode_s, _H_MODE_TRANSITION_S)
        elm = self._compute_elm_intensity(time_s) if h_mode else 0.0
        return Events(elm, marfe, detachment, gas_puff, h_mode)

    def compute_marfe_angle(self, time_s: float) -> float:
        """Its poloidal angle: it moves up and down the inboard edge."""
        return float(np.pi + 0.6 * self._marfe_noise(time_s)[0])

    def _compute_elm_intensity(self, time_s: float) -> float:
        """The mean over the exposure of pulses that rise at once and decay exponentially."""
        exposure_s = self.exposure_ms / 1000
        ages_s = time_s + np.array([[-0.5], [0.5]]) * exposure_s - self._elm_times_s
        first, last = np.exp(-np.maximum(ages_s, 0) / _ELM_DECAY_S)
        intensity = float(self._elm_sizes @ (first - last)) * _ELM_DECAY_S / exposure_s
        return intensity if intensity >= _MIN_ELM_INTENSITY else 0.0
