"""Calcam's .ccc calibration: a zip of JSON, with a camera in one of OpenCV's two models.

Calcam calibrates the image as it displays it, after flips and rotations. The view that is read
here is that of the camera's raw frames.
"""

import math
import zipfile
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import numpy as np
from PIL import PngImagePlugin
from scipy.spatial.transform import Rotation

from mmpst.camera.spec import MAX_SIDE, Camera
from mmpst.errors import InputError, wrap_read_errors
from mmpst.files import PathLike
from mmpst.machine.lens import ImageSize, Lens, LensModel
from mmpst.machine.view import Pose, View

MAX_FILE_BYTES, MAX_MEMBER_BYTES = 2**29, 2**22
_METADATA_NAME, _CAMERA_NAME, _MASK_NAME = (
    'calibration.json',
    'calib_params_0.json',
    'subview_mask.png',
)
# Each action as the matrix that it applies to an offset (right, down) from the image's centre.
_ACTIONS = {
    'flip_up_down': ((1, 0), (0, -1)),
    'flip_left_right': ((-1, 0), (0, 1)),
    'rotate_clockwise_0': ((1, 0), (0, 1)),
    'rotate_clockwise_90': ((0, -1), (1, 0)),
    'rotate_clockwise_180': ((-1, 0), (0, -1)),
    'rotate_clockwise_270': ((0, 1), (-1, 0)),
}
_ASPECT_TOLERANCE = 0.01


class _Metadata(msgspec.Struct):
    n_subviews: int
    image_transform_actions: Annotated[list[str], msgspec.Meta(max_length=100)]
    orig_paspect: Annotated[float, msgspec.Meta(ge=0.1, le=10)]
    image_offset: tuple[float, float] = (0.0, 0.0)


class _DisplayCamera(msgspec.Struct):
    model: Literal['perspective', 'rectilinear', 'fisheye']
    fx: Annotated[float, msgspec.Meta(gt=0)]
    fy: Annotated[float, msgspec.Meta(gt=0)]
    cx: float
    cy: float
    dist_coeffs: list[float]
    rvec: tuple[float, float, float]
    tvec: tuple[float, float, float]


def read_calcam(path: PathLike, camera: Camera) -> View:
    """The view for frames of `camera`, which may be rescaled or another sensor window."""
    path = Path(path)
    metadata, display_camera, display_size = _read_members(path)
    try:
        view, raw_size = _convert_to_raw_view(metadata, display_camera, display_size)
    except InputError as error:
        raise InputError(f'{path}: {error}; check the calibration in Calcam.') from None
    has_same_offset = camera.offset == metadata.image_offset
    aspect_error = abs(math.log(camera.width * raw_size[1] / (camera.height * raw_size[0])))
    if has_same_offset and aspect_error < _ASPECT_TOLERANCE:
        return view
    x, y = np.subtract(camera.offset, metadata.image_offset).tolist()
    width, height = camera.width * camera.binning, camera.height * camera.binning
    # An offset of (0, 0) may only mean that the movie states none.
    if camera.offset == (0, 0) and (width, height) != raw_size:
        raise InputError(
            f'{path}: calibrates raw frames of {raw_size[0]}x{raw_size[1]}, but the shots have '
            f"{camera}; give this camera's calibration, or set the sensor window's offset in "
            "each shot's shot.json."
        )
    return View(view.pose, view.lens.crop_image((x, y, width, height), raw_size))


def _read_members(path: Path) -> tuple[_Metadata, _DisplayCamera, ImageSize]:
    if not path.is_file():
        raise InputError(f'{path}: no such file; check the path.')
    if path.stat().st_size > MAX_FILE_BYTES or not zipfile.is_zipfile(path):
        raise InputError(
            f'{path}: is no zip archive of at most {MAX_FILE_BYTES >> 20} MB; '
            'give a .ccc file of Calcam 2.'
        )
    with wrap_read_errors(path), zipfile.ZipFile(path) as archive:
        for name in (_METADATA_NAME, _CAMERA_NAME, _MASK_NAME):
            if name not in archive.namelist():
                raise InputError(f'{path}: has no {name}; give a .ccc file with a finished fit.')
            member = archive.getinfo(name)
            # zipfile bounds its output only for these two methods.
            is_bounded = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
            if member.file_size > MAX_MEMBER_BYTES or not is_bounded:
                raise InputError(
                    f'{path}: its {name} is over {MAX_MEMBER_BYTES >> 20} MB, or not compressed '
                    'as Calcam does; save it again in Calcam.'
                )
        metadata = _read_json(archive, _METADATA_NAME, _Metadata)
        if metadata.n_subviews != 1:
            raise InputError(
                f'{path}: has {metadata.n_subviews} sub-views; give a calibration of one view.'
            )
        with archive.open(_MASK_NAME) as file:
            # Only the header is read.
            width, height = PngImagePlugin.PngImageFile(file).size
        if max(width, height) > MAX_SIDE:
            raise InputError(f'{path}: its image is over {MAX_SIDE} pixels a side; check the file.')
        return metadata, _read_json(archive, _CAMERA_NAME, _DisplayCamera), (width, height)


def _read_json[T](archive: zipfile.ZipFile, name: str, schema: type[T]) -> T:
    with archive.open(name) as file:
        return msgspec.json.decode(file.read(MAX_MEMBER_BYTES), type=schema)


def _convert_to_raw_view(
    metadata: _Metadata, display: _DisplayCamera, display_size: ImageSize
) -> tuple[View, ImageSize]:
    to_raw = np.eye(2)
    for action in filter(None, map(str.lower, metadata.image_transform_actions)):
        if action not in _ACTIONS:
            raise InputError(f'has the unknown image transform {action!r:.40}')
        to_raw = to_raw @ np.transpose(_ACTIONS[action])
    # Calcam stretches the raw rows by `orig_paspect` before it applies the actions.
    width, stretched_height = np.abs(to_raw) @ display_size
    height = max(round(stretched_height / metadata.orig_paspect), 1)
    stretch = stretched_height / height
    focal_x, focal_y = np.abs(to_raw) @ [display.fx, display.fy] / [1, stretch]
    offset = to_raw @ ([display.cx, display.cy] - (np.array(display_size) - 1) / 2)
    offset[1] = (offset[1] + (stretched_height - 1) / 2) / stretch - (height - 1) / 2
    # A flip is a mirror and a roll, and the roll goes into the pose.
    mirrored = bool(np.linalg.det(to_raw) < 0)
    roll = np.eye(3)
    roll[:2, :2] = np.diag([-1 if mirrored else 1, 1]) @ to_raw
    model: LensModel = 'fisheye' if display.model == 'fisheye' else 'pinhole'
    distortion = np.array(display.dist_coeffs)
    if model == 'pinhole' and len(distortion) >= 4:
        # The tangential coefficients (p2, p1) form a vector in the image plane.
        distortion[[3, 2]] = roll[:2, :2] @ distortion[[3, 2]]
    lens = Lens(
        model,
        float(focal_x / width),
        tuple((offset / width).tolist()),
        tuple(np.trim_zeros(distortion, 'b').tolist()),
        mirrored,
        float(focal_y / focal_x),
    )
    to_world = Rotation.from_rotvec(display.rvec).as_matrix().T
    pose = Pose.from_rotation(-to_world @ display.tvec, to_world @ roll.T)
    return View(pose, lens), (int(width), height)
