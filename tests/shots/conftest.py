import csv

import numpy as np
import pytest

from mmpst.camera.spec import Camera
from mmpst.cli import main
from mmpst.shots.data_directory import find_shot_directories, read_shots
from mmpst.simulation.legacy.campaign import Campaign, simulate_campaign


@pytest.fixture(scope='session')
def original_shots(tmp_path_factory):
    """Three shots of a 12-bit camera, with frames 400 ms apart."""
    directory = tmp_path_factory.mktemp('original_shots') / 'data'
    simulate_campaign(
        directory, Campaign(3, 10, seed=4, camera=Camera(64, 48, 'Mono12'), burst=10, fps=2.5)
    )
    return read_shots(directory, list(find_shot_directories(directory)))


@pytest.fixture
def import_command(original_shots, tmp_path):
    """Imports shots 30421 to 30423 from movies, one table of labels, and one table of shots."""
    (tmp_path / 'movies').mkdir()
    labels_path, shots_path = tmp_path / 'labels.csv', tmp_path / 'shots.csv'
    with labels_path.open('w') as labels_file, shots_path.open('w') as shots_file:
        labels_file.write('Shot,time (ms),R [cm],Z [cm],a_mm,Elongation,delta_u,delta_l,Ip (kA)\n')
        shots_file.write('shot;start_ms;fps;exposure_us\n')
        for number, shot in enumerate(original_shots, 30421):
            np.save(tmp_path / f'movies/cam2_20270104_{number}.npy', list(shot.frames()))
            table = np.column_stack([shot.labels.time_s, shot.labels.shape, shot.labels.ip_a])
            table = table * [1e3, 100, 100, 1e3, 1, 1, 1, 1e-3]
            csv.writer(labels_file).writerows([number, *row] for row in table.tolist())
            cells = number, 1e3 * shot.time_s[0], 2.5, 1e3 * shot.exposure_ms[0]
            shots_file.write(';'.join(map(str, cells)).replace('.', ',') + '\n')
    return [
        *('import', tmp_path / 'movies', '--out', tmp_path / 'data', '--pixel-format', 'Mono12'),
        *('--shots', shots_path, '--labels', labels_path),
    ]


@pytest.fixture
def run_cli_expect_skips(capsys):
    """Runs an import that must skip some shots, and returns what it printed."""

    def run(*args):
        status = main(list(map(str, args)))
        output = capsys.readouterr()
        assert status == 3, output.err
        return output.out

    return run
