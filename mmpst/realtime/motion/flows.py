"""The displacement of the walls in the image, for each axis of the camera's motion."""

import numpy as np
from scipy import ndimage

from mmpst.camera.spec import Reduction
from mmpst.machine.description import Machine
from mmpst.machine.rays import trace_rays
from mmpst.machine.view import list_pixel_centres

_STEP = 1e-4
# In metres. Nearer walls are out of focus, and would dominate the parallax.
_MIN_DEPTH = 0.2


def compute_flows(reduction: Reduction, grid_size: int, machine: Machine | None) -> np.ndarray:
    """The `flows` of a WallReference."""
    camera, (left, top, width, height) = reduction.camera, reduction.crop
    frame_size = camera.width, camera.height
    cell_size = np.array([width, height]) * (reduction.size // grid_size) / reduction.size
    pixels = (list_pixel_centres((grid_size, grid_size)) + 0.5) * cell_size + [left, top] - 0.5
    if machine is None:
        offsets = pixels - (np.array(frame_size) - 1) / 2
        flows = _compute_generic_flows(offsets, camera.width)
    else:
        flows = _compute_lens_flows(pixels, frame_size, machine)
    grids = (
        (np.nan_to_num(flows) / cell_size).transpose(0, 2, 1).reshape(-1, 2, grid_size, grid_size)
    )
    # The texture's filters mix neighbouring depths too.
    return ndimage.gaussian_filter(grids, 0.7, mode='nearest', axes=(2, 3)).astype(np.float32)


def _compute_generic_flows(offsets: np.ndarray, width: int) -> np.ndarray:
    """(axes, pixels, 2). The quadratic terms cover the rotation of any symmetric lens."""
    x, y = offsets.T / width
    zero, one = np.zeros_like(x), np.ones_like(x)
    fields = [(one, zero), (zero, -one), (-y, x), (-x, -y)]
    bending = [(x * x, x * y), (x * y, y * y), (y * y, -x * y), (-x * y, x * x)]
    return width * np.array(fields + bending).transpose(0, 2, 1)


def _compute_lens_flows(
    pixels: np.ndarray, frame_size: tuple[int, int], machine: Machine
) -> np.ndarray:
    """(axes, pixels, 2), and NaN outside the field of the lens."""
    pose, lens = machine.camera.pose, machine.camera.lens
    directions, rotation = lens.unproject_pixels(pixels, frame_size), pose.compute_rotation()
    lengths = trace_rays(pose.position, directions @ rotation.T, machine.occluder).lengths
    inverse_depths = np.where(lengths > 0, 1 / np.maximum(lengths, _MIN_DEPTH), 0)[:, None]

    def compute_flow(direction_changes: np.ndarray) -> np.ndarray:
        moved = lens.project_directions(directions + _STEP * direction_changes, frame_size)
        return (moved - lens.project_directions(directions, frame_size)) / _STEP

    offsets = pixels - lens.compute_camera_matrix(frame_size)[:2, 2]
    shift_x, shift_y, roll, zoom = _compute_generic_flows(offsets, frame_size[0])[:4]
    # A rotation by this angle moves the optical axis by one image width.
    angle = 1 / lens.focal_length
    yaw = compute_flow(np.cross([0, -angle if lens.mirrored else angle, 0], directions))
    pitch = compute_flow(np.cross([angle / lens.focal_ratio, 0, 0], directions))
    lift = compute_flow(rotation[2] * inverse_depths)
    return np.array([yaw, pitch, roll, zoom, lift, shift_x - yaw, shift_y - pitch])
