"""A shot's conditions, with the parameters of the legacy light model."""

import numpy as np

from mmpst.simulation.conditions import ShotConditions


class Conditions(ShotConditions):
    def _draw_emission_parameters(self, rng: np.random.Generator) -> None:
        self.shell_depth = rng.uniform(0.005, 0.035)
        self.shell_width = rng.uniform(0.022, 0.045)
        self.impurity = np.exp(0.5 * rng.normal())
        self.diverted_dimming = rng.uniform(0.15, 0.45)
        self.leg_angles = rng.uniform([0.5, 0.25], [0.9, 0.7])
