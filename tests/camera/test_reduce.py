import cv2
import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmpst.camera.reduce import Reducer
from mmpst.camera.spec import Camera, Reduction
from mmpst.errors import InputError

# GenICam names a mosaic by its first two samples, and these OpenCV codes by its whole cell.
CELLS = {'BayerGB': 'GBRG', 'BayerGR': 'GRBG', 'BayerRG': 'RGGB', 'BayerBG': 'BGGR'}


@st.composite
def reduction_cases(draw, method, margin=0):
    layout, bits = (
        draw(st.sampled_from(['Mono', 'RGB', *CELLS])),
        draw(st.sampled_from([8, 10, 12, 16])),
    )
    width, height = (2 * draw(st.integers(10, max_half_size)) for max_half_size in (400, 150))
    x, y = (draw(st.integers(margin, length - 16 - margin)) for length in (width, height))
    crop_width = draw(st.integers(16, width - x - margin))
    crop_height = draw(st.integers(16, height - y - margin))
    camera = Camera(width, height, f'{layout}{bits}')
    frame = np.random.default_rng(x).integers(0, 2**bits, camera.frame_shape, camera.format.dtype)
    size = draw(st.sampled_from([16, 21, 120]))
    return Reduction(camera, (x, y, crop_width, crop_height), method, size), frame


def crop_to_rgb(frame, reduction, debayer):
    pixel_format = reduction.camera.format
    if pixel_format.layout in CELLS:
        frame = debayer(frame, CELLS[pixel_format.layout])
    elif pixel_format.layout == 'Mono':
        frame = np.dstack([frame] * 3)
    x, y, width, height = reduction.crop
    return (frame[y : y + height, x : x + width] / pixel_format.full_scale).astype(np.float32)


def fill_cells(frame, cell):
    planes = [frame[site // 2 :: 2, site % 2 :: 2].astype(float) for site in range(4)]
    rgb = [np.mean([p for p, c in zip(planes, cell, strict=True) if c == k], 0) for k in 'RGB']
    return np.dstack(rgb).repeat(2, axis=0).repeat(2, axis=1)


def demosaic(frame, cell):
    return cv2.cvtColor(frame, getattr(cv2, f'COLOR_Bayer{cell}2RGB'))


@settings(max_examples=150)
@given(reduction_cases('area'))
def test_area_matches_opencv_resize(case):
    reduction, frame = case
    image, size = crop_to_rgb(frame, reduction, fill_cells), reduction.size
    for _ in range(2):
        # OpenCV's method is exact only when it shrinks, so each axis is stretched first.
        image = image.repeat(-(-size // len(image)), axis=0)
        image = cv2.resize(image, (image.shape[1], size), interpolation=cv2.INTER_AREA)
        image = image.transpose(1, 0, 2)
    np.testing.assert_allclose(Reducer(reduction)(frame), image.transpose(2, 0, 1), atol=1e-3)


@settings(max_examples=150)
@given(reduction_cases('linear', margin=1))
def test_linear_matches_opencv_demosaic_and_resize(case):
    reduction, frame = case
    expected = cv2.resize(crop_to_rgb(frame, reduction, demosaic), (reduction.size,) * 2)
    rounding = 0.51 / reduction.camera.format.full_scale + 1e-4
    np.testing.assert_allclose(
        Reducer(reduction)(frame), expected.transpose(2, 0, 1), atol=rounding
    )


@pytest.mark.parametrize('method', ['area', 'sampled', 'linear'])
@pytest.mark.parametrize('size', [(1920, 1080), (17, 19)])
def test_uniform_colour_is_preserved_at_edges(method, size):
    frame = np.full(size[::-1], 400, np.uint16)
    frame[0::2, 1::2], frame[1::2, 0::2] = 100, 900
    image = Reducer(Reduction.from_camera(Camera(*size, 'BayerGB10'), method))(frame)
    expected = np.array([900, 400, 100])[:, None, None] / 1023
    np.testing.assert_allclose(image, np.broadcast_to(expected, image.shape), atol=1e-5)


@given(reduction_cases('sampled'))
def test_sampled_preserves_linear_gradients_and_columns(case):
    """Such an image has the same mean over any rows that are centred on the output pixel."""
    reduction, frame = case
    camera = msgspec.structs.replace(
        reduction.camera, pixel_format=f'{reduction.camera.format.layout}16'
    )
    reduction = msgspec.structs.replace(reduction, camera=camera)
    ramp = (200 * np.arange(camera.height, dtype=np.uint16)).reshape(-1, *[1] * (frame.ndim - 1))
    frame = ramp + frame[:1].astype(np.uint16) % 256
    expected = Reducer(msgspec.structs.replace(reduction, method='area'))(frame)
    # `area` treats the ramp as steps, which moves a centroid by a small fraction of a row.
    np.testing.assert_allclose(Reducer(reduction)(frame), expected, atol=0.1 * 200 / 65535)


@pytest.mark.parametrize('pixel_format', ['Mono8', 'BayerGB8'])
@pytest.mark.parametrize(('height', 'expected_count'), [(127, 127), (128, 64), (270, 64)])
def test_sampled_reads_four_rows_of_each_output_row(pixel_format, height, expected_count):
    reduce = Reducer(Reduction.from_camera(Camera(16, height, pixel_format), 'sampled', 16))
    frames = np.eye(height, dtype=np.uint8)[..., None].repeat(16, axis=2)
    has_odd_last_row = pixel_format == 'BayerGB8' and height % 2
    assert sum(reduce(frame).any() for frame in frames) == expected_count - has_odd_last_row


def test_list_is_refused():
    with pytest.raises(InputError, match='is a list; pass a numpy array of 16x16 uint8'):
        Reducer(Reduction.from_camera(Camera(16, 16, 'Mono8')))([[0] * 16] * 16)


@pytest.mark.parametrize(
    ('width', 'method', 'new_width', 'expected'),
    [
        (480, 'area', 1920, 'sampled'),
        (480, 'area', 640, 'area'),
        (1280, 'area', 1920, 'area'),
        (1920, 'area', 1920, 'area'),
        (480, 'linear', 1920, 'linear'),
    ],
)
def test_rescale_skips_rows_only_if_noise_does_not_grow(width, method, new_width, expected):
    old, new = (Camera(w, w * 9 // 16, 'BayerGB8') for w in (width, new_width))
    assert Reduction.from_camera(old, method, 64).rescale_to_camera(new).method == expected


def test_strided_and_big_endian_frames_give_same_image():
    reduce = Reducer(Reduction.from_camera(Camera(64, 48, 'Mono16')))
    frame = np.random.default_rng(0).integers(0, 2**16, (48, 64), np.uint16)
    for variant in (np.asfortranarray(frame), frame.astype('>u2'), frame.repeat(2, 1)[:, ::2]):
        np.testing.assert_array_equal(reduce(variant), reduce(frame))


@pytest.mark.parametrize(
    ('shape', 'dtype', 'description'),
    [
        ((64, 48), np.uint8, '48x64 uint8'),
        ((48, 64), np.uint16, '64x48 uint16'),
        ((48, 64, 3), np.uint8, '64x48x3'),
    ],
)
def test_frame_of_other_camera_is_refused(shape, dtype, description):
    with pytest.raises(InputError, match=f'{description}.*64x48:BayerGB8'):
        Reducer(Reduction.from_camera(Camera(64, 48, 'bayergb8')))(np.zeros(shape, dtype))


def test_rescale_to_camera_scales_crop_and_refuses_other_view():
    reduction = Reduction(Camera(480, 270, 'BayerGB8'), (10, 20, 300, 200))
    rescaled = reduction.rescale_to_camera(Camera.parse('1920x1080:BayerGB10'))
    assert rescaled.crop == (40, 80, 1200, 800)
    for camera, cause in (('1920x1200:BayerGB8', 'aspect'), ('1920x1080:Mono8', 'monochrome')):
        with pytest.raises(InputError, match=cause):
            reduction.rescale_to_camera(Camera.parse(camera))
    with pytest.raises(InputError, match='does not fit'):
        Reduction(reduction.camera, (200, 0, 300, 200))
