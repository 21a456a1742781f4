"""A PID controller with a limited output."""

from dataclasses import dataclass


@dataclass
class Pid:
    proportional: float
    integral: float
    derivative: float
    filter_s: float
    """The time constant of the derivative's low-pass filter."""
    limit: float
    step_s: float
    transfer_s: float = 0.01
    """The time constant with which the error's jump at a change of sensor takes effect."""

    def __post_init__(self) -> None:
        self._integral_term = self._error_slope = self._pending_jump = 0.0
        self._last_error: float | None = None

    def __call__(self, error: float, sensor_changed: bool = False) -> float:
        """With `sensor_changed`, the jump of `error` is phased in, so the output has none."""
        last_error = error if self._last_error is None else self._last_error
        self._pending_jump *= self.transfer_s / (self.transfer_s + self.step_s)
        if sensor_changed:
            self._pending_jump = error - last_error
        error -= self._pending_jump
        change, self._last_error = error - last_error, error
        slope = self._error_slope
        self._error_slope += (change - self.step_s * slope) / (self.filter_s + self.step_s)
        unlimited = self.proportional * error + self._integral_term
        unlimited += self.derivative * self._error_slope
        output = min(max(unlimited, -self.limit), self.limit)
        if output == unlimited or unlimited * error < 0:  # Anti-windup.
            self._integral_term += self.integral * error * self.step_s
        return output
