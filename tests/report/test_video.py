import av
import numpy as np

from mmpst.shots.folder import read_shot


def test_video_has_every_frame_and_replaces_only_its_own_output(
    extra_target_bundle, small_shot, cli, run_cli_expect_error, tmp_path
):
    path = tmp_path / 'video.mp4'
    command = ['predict', extra_target_bundle, small_shot, '--out', tmp_path / 'shape.csv']
    for _ in range(2):
        cli(*command, '--video', path)
    with av.open(path) as video:
        panels = [frame.to_ndarray(format='rgb24')[40:, -300:] for frame in video.decode(video=0)]
    assert len(panels) == read_shot(small_shot).movie.count
    middle = panels[len(panels) // 2]
    assert middle.min() < 100 < middle.mean()

    with av.open(path, 'w') as movie:
        stream = movie.add_stream('libx264', rate=25)
        frame = av.VideoFrame.from_ndarray(np.zeros((64, 64, 3), np.uint8), 'rgb24')
        movie.mux([*stream.encode(frame), *stream.encode()])
    content = path.read_bytes()
    assert 'would be lost' in run_cli_expect_error(*command, '--video', path)
    assert path.read_bytes() == content


def test_no_video_remains_if_the_csv_cannot_be_written(
    small_bundle, small_shot, run_cli_expect_error, tmp_path
):
    (tmp_path / 'shape.csv').mkdir()
    outputs = ['--out', tmp_path / 'shape.csv', '--video', tmp_path / 'video.mp4']
    run_cli_expect_error('predict', small_bundle, small_shot, *outputs)
    assert not list(tmp_path.glob('*video.mp4'))
