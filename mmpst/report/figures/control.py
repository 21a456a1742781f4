"""R or a gap in closed-loop control: the paper's Figure 12."""

import numpy as np
from matplotlib.figure import Figure

_LINE_STYLES = (('tab:orange', 0.5), ('tab:blue', 0.8), ('black', 1.2), ('tab:red', 1), ('0.6', 1))


def plot_control(
    time_s: np.ndarray,
    window_s: tuple[float, float],
    quantity: str,
    target: float,
    traces: dict[str, np.ndarray],
    coil_field: np.ndarray,
) -> Figure:
    """Each of `traces` is `quantity` in metres. The camera is the sensor during `window_s`."""
    figure = Figure((9, 5.5), layout='constrained')
    position_axes, coil_axes = figure.subplots(2, sharex=True, height_ratios=(3, 1))
    position_axes.axhspan(-1, 1, color='tab:green', alpha=0.1, label='within 1 cm')
    for (name, values), (colour, line_width) in zip(traces.items(), _LINE_STYLES, strict=True):
        position_axes.plot(
            1000 * time_s, 100 * (values - target), color=colour, lw=line_width, label=name
        )
    coil_axes.plot(1000 * time_s, 1000 * coil_field, color='black', lw=1)
    for axes in (position_axes, coil_axes):
        axes.axvspan(*np.multiply(1000, window_s), color='tab:blue', alpha=0.08)
    position_axes.set(ylabel=f'{quantity} from {target:.3f} m, in cm', ylim=(-4, 4))
    position_axes.set_title('A synthetic discharge, controlled by the camera in the blue window')
    coil_axes.set(xlabel='Time, ms', ylabel='Coil field, mT')
    figure.legend(loc='outside lower center', ncols=3, frameon=False)
    return figure
