"""Each writer uses another library, or follows the format's specification."""

import json
import os
import struct

import av
import cv2
import h5py
import numpy as np
import pytest
import tifffile
from PIL import Image

from mmpst.camera.pixel_format import PixelFormat
from mmpst.camera.spec import Camera
from mmpst.errors import InputError
from mmpst.formats import MovieSelector, open_movie
from mmpst.shots.folder import read_shot


def split_bits(frames, bits):
    return (frames[..., None] >> np.arange(bits)) & 1


def write_npy(path, frames):
    np.save(path.with_suffix('.npy'), frames.astype('>u2'))
    return path.with_suffix('.npy'), 'Mono12'


def write_npy_12p(path, frames):
    packed = np.packbits(split_bits(frames, 12).reshape(*frames.shape[:2], -1), -1, 'little')
    np.save(path.with_suffix('.npy'), packed)
    return path.with_suffix('.npy'), 'Mono12p'


def write_npy_12packed(path, frames):
    even, odd = frames[..., ::2], frames[..., 1::2]
    groups = np.stack([even >> 4, even & 15 | (odd & 15) << 4, odd >> 4], -1)
    np.save(path.with_suffix('.npy'), groups.reshape(*frames.shape[:2], -1).astype(np.uint8))
    return path.with_suffix('.npy'), 'mono12packed'


def write_tiff(path, frames):
    tifffile.imwrite(path.with_suffix('.TIF'), frames, compression='lzw', byteorder='>')
    return path.with_suffix('.TIF'), 'Mono12'


def write_imagej_stack(path, frames):
    tifffile.imwrite(path.with_suffix('.tif'), frames, imagej=True, truncate=True)
    return path.with_suffix('.tif'), 'Mono12'


def write_images(path, frames, suffix='png'):
    path.mkdir()
    for number, frame in enumerate(frames, 5):  # 10 must come after 9.
        cv2.imwrite(str(path / f'frame{number}.{suffix}'), frame)
    return path, 'Mono12'


def write_tiff_images(path, frames):
    return write_images(path, frames, 'tif')


def write_hdf5(path, frames):
    with h5py.File(path.with_suffix('.h5'), 'w') as file:
        file.create_dataset('camera/frames', data=frames, compression='gzip')
        file['camera/frames'].attrs['pixel_format'] = 'Mono12'
    return path.with_suffix('.h5'), None


def write_video(path, frames, codec='ffv1', layout='gray12le', suffix='.mkv', input_layout=None):
    with av.open(path.with_suffix(suffix), 'w') as file:
        stream = file.add_stream(codec, rate=25, options={'crf': '10'} if '264' in codec else {})
        stream.height, stream.width, stream.pix_fmt = *frames.shape[1:3], layout
        for frame in frames:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(frame, input_layout or layout)))
        file.mux(stream.encode())
    return path.with_suffix(suffix), None


def write_cine(path, frames):
    count, height, width = frames.shape
    setup = bytearray(1600)
    for offset, value in {142: len(setup), 768: 10, 896: 12}.items():
        struct.pack_into('<I', setup, offset, value)
    index_offset, size = 84 + len(setup), frames[0].nbytes
    data = struct.pack(
        '<2sHHHiIiI3IQ', b'CI', 44, 0, 1, 0, count, 0, count, 44, 84, index_offset, 0
    )
    data += struct.pack('<IiiHHI20x', 40, width, height, 1, 16, 0) + setup
    data += (index_offset + 8 * count + (size + 8) * np.arange(count)).tobytes()
    data += b''.join(struct.pack('<II', 8, size) + frame[::-1].tobytes() for frame in frames)
    path.with_suffix('.cine').write_bytes(data)
    return path.with_suffix('.cine'), None


def write_mraw(path, frames):
    np.packbits(split_bits(frames, 12)[..., ::-1]).tofile(path.with_suffix('.mraw'))
    count, height, width = frames.shape
    path.with_suffix('.cih').write_text(
        f'#Camera Information Header\r\nTotal Frame : {count}\r\nImage Width : {width}\r\n'
        f'Image Height : {height}\r\nColor Type : Mono\r\nColor Bit : 12\r\nStart Frame : -20\r\n'
        'EffectiveBit Depth : 12\r\nEffectiveBit Side : Lower\r\nRecord Rate(fps) : 50\r\n'
        'Save Step : 5\r\nShutter Speed(s) : 1/4000\r\n'
    )
    return path.with_suffix('.mraw'), None


def write_omas_json(path, frames):
    stored = [dict(time=n, image_raw=frame.T.tolist()) for n, frame in enumerate(frames)]
    tree = dict(camera_visible=dict(channel=[dict(detector=[dict(frame=stored)])]))
    path.with_suffix('.json').write_text(json.dumps(tree))
    return path.with_suffix('.json'), 'Mono12'


WRITERS = [
    write_npy,
    write_npy_12p,
    write_npy_12packed,
    write_tiff,
    write_imagej_stack,
    write_images,
    write_tiff_images,
    write_hdf5,
    write_video,
]
WRITERS += [write_cine, write_mraw, write_omas_json]


def build_import_command(source, pixel_format, out):
    options = ['--pixel-format', pixel_format] if pixel_format else []
    return 'import', source, '--out', out, '--fps', 10, '--start', 0.5, *options


@pytest.mark.parametrize('write', WRITERS)
def test_import_preserves_frames(write, frames, cli, tmp_path):
    cli(*build_import_command(*write(tmp_path / 'shot_0417', frames), tmp_path / 'data'))
    shot = read_shot(tmp_path / 'data/417')
    assert shot.camera == Camera(64, 48, 'Mono12')
    np.testing.assert_array_equal(list(shot.frames()), frames)
    np.testing.assert_allclose(shot.time_s, 0.5 + np.arange(10) / 10)


@pytest.mark.parametrize('kept_fraction', [0.01, 0.3, 0.8])
@pytest.mark.parametrize('write', WRITERS)
def test_truncated_file_is_refused(write, kept_fraction, frames, run_cli_expect_error, tmp_path):
    source, pixel_format = write(tmp_path / 'shot_417', frames)
    truncated = sorted(source.iterdir())[-2] if source.is_dir() else source
    truncated.write_bytes(truncated.read_bytes()[: int(kept_fraction * truncated.stat().st_size)])
    assert truncated.name in run_cli_expect_error(
        *build_import_command(source, pixel_format, tmp_path / 'data')
    )
    assert not list((tmp_path / 'data').glob('*/'))


@pytest.mark.parametrize(
    ('codec', 'layout', 'suffix', 'tolerance'),
    [
        ('libx264', 'yuv420p', '.mp4', 3),
        ('mjpeg', 'yuvj420p', '.avi', 3),
        ('ffv1', 'gray', '.avi', 0),
    ],
)
def test_import_grey_video(
    codec, layout, suffix, tolerance, frames, cli, run_cli_expect_error, tmp_path
):
    frames = (frames >> 4).astype(np.uint8)
    source, _ = write_video(tmp_path / '417', frames, codec, layout, suffix, 'gray')
    command = 'import', source, '--out', tmp_path / 'data', '--pixel-format', 'Mono8'
    assert '--fps file' in run_cli_expect_error(*command)
    cli(*command, '--fps', 'file')
    shot = read_shot(tmp_path / 'data/417')
    assert np.abs(np.array(list(shot.frames()), float) - frames).mean() <= tolerance
    np.testing.assert_allclose(shot.time_s, np.arange(10) / 25)
    source.write_bytes(source.read_bytes()[: source.stat().st_size * 9 // 10])
    assert source.name in run_cli_expect_error(*command, '--fps', 5, '--overwrite')


def test_colour_channel_order_and_bit_depth(tmp_path, run_cli_expect_error):
    frames = np.random.default_rng(0).integers(0, 2**16, (4, 16, 20, 3), np.uint16)
    tifffile.imwrite(
        tmp_path / 'a.tif', frames.transpose(0, 3, 1, 2), planarconfig='separate', photometric='rgb'
    )
    for source in (tmp_path / 'a.tif', write_images(tmp_path / 'b', frames[..., ::-1])[0]):
        np.testing.assert_array_equal(list(open_movie(source).frames()), frames)
    red = np.zeros((2, 16, 20, 3), np.uint8) + np.uint8([[[[200, 0, 0]]], [[[250, 0, 0]]]])
    first, second = map(Image.fromarray, red)
    first.save(tmp_path / '1.gif', save_all=True, append_images=[second])
    np.testing.assert_array_equal(list(open_movie(tmp_path / '1.gif').frames()), red)
    assert 'in colour' in run_cli_expect_error(
        *build_import_command(tmp_path / '1.gif', 'Mono8', tmp_path / 'data')
    )


def test_mraw_times_are_relative_to_trigger(frames, tmp_path):
    movie = open_movie(write_mraw(tmp_path / 'a', frames)[0])
    np.testing.assert_allclose([*movie.time_s[:2], movie.exposure_ms], [-0.4, -0.3, 0.25])


@pytest.mark.parametrize('named_suffix', ['.mraw', '.cih'])
def test_import_detects_modified_mraw_companion(
    named_suffix, frames, cli, run_cli_expect_error, tmp_path
):
    path, _ = write_mraw(tmp_path / 'shot[417]', frames)
    command = 'import', path.with_suffix(named_suffix), '--out', tmp_path / 'data'
    cli(*command)
    assert 'already there' in cli(*command)
    os.utime(path.with_suffix('.cih' if named_suffix == '.mraw' else '.mraw'), (0, 0))
    assert '--overwrite' in run_cli_expect_error(*command)


def test_hdf5_times_require_unit(frames, tmp_path, caplog):
    path, _ = write_hdf5(tmp_path / 'a', frames)
    with h5py.File(path, 'a') as file:
        file['camera/time'] = np.arange(10)
    assert open_movie(path).time_s is None
    assert "'time' is unused" in caplog.text
    with h5py.File(path, 'a') as file:
        file['camera/time'].attrs['units'] = 'ms'
        file['camera'].attrs['exposure_us'] = 250
    movie = open_movie(path)
    np.testing.assert_allclose([movie.time_s[9], movie.exposure_ms], [0.009, 0.25])


def test_missing_or_extra_image_is_refused(frames, run_cli_expect_error, tmp_path):
    command = build_import_command(*write_images(tmp_path / '417', frames), tmp_path / 'data')
    (tmp_path / '417/frame9.png').rename(tmp_path / '417/dark.png')
    assert 'dark.png: is not named like' in run_cli_expect_error(*command)
    (tmp_path / '417/dark.png').unlink()
    assert 'frame8.png: the next image is missing' in run_cli_expect_error(*command)


OPEN_WITH_2_GB_LIMIT = """
import resource, sys
from mmpst.formats import open_movie
from mmpst.errors import InputError
resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
for path in sys.argv[1:]:
    try:
        next(open_movie(path).frames())
    except InputError as error:
        assert not isinstance(error.__cause__, MemoryError)
        print(error)
"""


def test_oversized_headers_are_refused_before_allocation(frames, python, tmp_path):
    paths = [
        write(tmp_path / write.__name__, frames)[0]
        for write in (write_npy, write_cine, write_mraw, write_tiff)
    ]
    paths[0].write_bytes(paths[0].read_bytes().replace(b'48, 64), }      ', b'48000, 64000), }'))
    with paths[1].open('r+b') as file:
        file.seek(20)
        file.write(struct.pack('<I', 2**32 - 1))
    header = paths[2].with_suffix('.cih')
    header.write_text(header.read_text().replace(': 64', ': 6400000'))
    with tifffile.TiffFile(paths[3], mode='r+') as file:
        for tag in ('ImageWidth', 'ImageLength'):
            file.pages[0].tags[tag].overwrite(60000)
    for name, shape in dict(wide=(2, 60000, 60000), long=(10**6, 1000, 1000)).items():
        paths.append(tmp_path / f'{name}.h5')
        with h5py.File(paths[-1], 'w') as file:
            file.create_dataset('frames', shape, np.uint16, chunks=(1, 1000, 1000))
    lines = python('-c', OPEN_WITH_2_GB_LIMIT, *paths).splitlines()
    assert [line.partition(':')[0] for line in lines] == list(map(str, paths))


def test_playlist_with_video_suffix_is_refused(frames, run_cli_expect_error, tmp_path):
    video_path, _ = write_video(tmp_path / 'real', frames)
    (tmp_path / '1.mp4').write_text(f"ffconcat version 1.0\nfile '{video_path.name}'\n")
    assert '1.mp4: cannot be read' in run_cli_expect_error(
        *build_import_command(tmp_path / '1.mp4', None, tmp_path / 'd')
    )


@pytest.mark.parametrize(
    ('name', 'shape', 'pixel_format', 'first_sum', 'step_s', 'exposure_ms'),
    [
        ('cine_781.cine', (15, 256, 256), 'Mono12', 176860542, 111e-6, 0.0097),
        ('cine_legacy.cine', (97, 128, 128), 'Mono14', 4484258, 1 / 35087, 0.001),
        ('chart1.cine', (1, 1080, 2048), 'BayerGB10', 1232758329, None, 20.000078),
        ('ball_12bit.mraw', (15, 384, 384), 'Mono12', 515377976, 1 / 30000, 0.02),
        ('beam.cihx', (4, 80, 1024), 'Mono12', 62998095, 2500 / 50000, 0.005),
        ('stuck.tif', (5, 512, 512), None, 130733195, None, np.nan),
        ('mast_visible.gif', (73, 224, 320), 'Mono8', 88194, None, np.nan),
    ],
)
def test_real_camera_files_match_published_values(
    name, shape, pixel_format, first_sum, step_s, exposure_ms, real_data_root
):
    movie = open_movie(real_data_root / 'camera' / name, MovieSelector(as_stored=True))
    frames = np.array(list(movie.frames()))
    assert (frames.shape, movie.pixel_format, frames[0].sum()) == (shape, pixel_format, first_sum)
    np.testing.assert_allclose(np.mean(movie.exposure_ms), exposure_ms, rtol=1e-3)
    if step_s:
        assert np.diff(movie.time_s).mean() == pytest.approx(step_s, rel=3e-3)


@pytest.mark.parametrize(
    ('name', 'start_s'),
    [
        ('cine_781.cine', -5417 / 9000),
        ('cine_legacy.cine', -7722 / 35087),
        ('chart1.cine', -123 / 25),
    ],
)
def test_real_cine_times_are_relative_to_trigger(name, start_s, real_data_root):
    """The first frame's number over the rate at which frames were saved."""
    assert open_movie(real_data_root / 'camera' / name).time_s[0] == pytest.approx(
        start_s, abs=5e-4
    )


def test_real_cine_orientation_matches_ffmpeg(real_data_root):
    with av.open(real_data_root / 'camera/cine_legacy.cine') as file:
        expected = next(file.decode(video=0)).to_ndarray() >> 2  # It scales 14 bits to 16.
    np.testing.assert_array_equal(
        next(open_movie(real_data_root / 'camera/cine_legacy.cine').frames()), expected
    )


def test_real_mast_movie_matches_published_sum(real_data_root):
    movie = open_movie(real_data_root / 'camera/mast_visible.gif')
    assert sum(int(frame.sum()) for frame in movie.frames()) == 183589287


@pytest.mark.parametrize(
    'array', [np.zeros((2, 16, 16), object), np.zeros((2, 16, 16)), np.uint8(1)]
)
def test_npy_without_integer_frames_is_refused(array, tmp_path):
    np.save(tmp_path / 'm.npy', array)
    with pytest.raises(InputError, match=r'm\.npy'):
        open_movie(tmp_path / 'm.npy')


def test_values_above_bit_depth_are_refused(tmp_path):
    np.save(tmp_path / 'm.npy', np.full((2, 16, 16), 1024, np.uint16))
    with pytest.raises(InputError, match='reaches 1024, above the 1023'):
        list(open_movie(tmp_path / 'm.npy').iterate_validated_frames(PixelFormat.parse('Mono10')))


def test_hdf5_exposure_in_microseconds(cases_root):
    movie = open_movie(cases_root / 'hdf5_exposure_microseconds/movie.h5')
    np.testing.assert_allclose(movie.exposure_ms, 0.25)


@pytest.mark.parametrize('dtype', ['S2', h5py.string_dtype('ascii')])
def test_hdf5_unit_that_is_not_utf_8_is_refused(dtype, frames, tmp_path):
    path, _ = write_hdf5(tmp_path / 'a', frames)
    with h5py.File(path, 'a') as file:
        file['camera/time'] = np.arange(10)
        file['camera/time'].attrs.create('units', '\N{MICRO SIGN}s'.encode('cp1252'), dtype=dtype)
    with pytest.raises(InputError, match='is not UTF-8'):
        open_movie(path)


def test_cih_comment_may_have_any_encoding_but_settings_are_strict(frames, tmp_path):
    path, _ = write_mraw(tmp_path / 'a', frames)
    header = path.with_suffix('.cih')
    content = header.read_bytes() + 'Comment Text : \u653e\u96fb'.encode('shift_jis')
    header.write_bytes(content)
    assert open_movie(path).count == 10
    header.write_bytes(content.replace(b'(fps) : 50', b'(fps) : 5\xb50'))
    with pytest.raises(InputError, match='Record Rate'):
        open_movie(path)
    header.write_bytes(content.replace(b'Total Frame', b'Other'))
    with pytest.raises(InputError, match=r"a.cih has no setting 'Total Frame'"):
        open_movie(path)


@pytest.mark.parametrize('write', [write_npy, write_tiff, write_hdf5, write_cine, write_video])
def test_corrupted_header_is_read_or_raises_input_error(write, frames, tmp_path):
    path, _ = write(tmp_path / 'a', frames[:2, :16, :16])
    content, rng, error_count = path.read_bytes(), np.random.default_rng(0), 0
    for _ in range(40):
        corrupted = np.frombuffer(content, np.uint8).copy()
        corrupted[rng.integers(0, 256, 3)] = rng.integers(0, 256, 3)
        corrupted.tofile(path)
        try:
            list(open_movie(path).frames())
        except InputError as error:
            assert path.name in str(error)
            error_count += 1
    assert error_count
