"""The manual's commands and code, run as written but on fewer shots."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from freeqdsk import geqdsk

from mmpst.camera.spec import Camera
from mmpst.plasma.outline import build_outline
from mmpst.shots.data_directory import find_shot_directories, read_shots
from mmpst.shots.folder import read_shot
from mmpst.simulation.legacy.campaign import Campaign, simulate_campaign

QUICK_OPTIONS = dict(simulate=['--shots', 8, '--frames', 12], train=['--epochs', 2])


def find_code_blocks(page, language):
    return re.findall(rf'^```{language}\n(.*?)^```', page.read_text(), re.DOTALL | re.MULTILINE)


def run_page(page, cli):
    for line in ''.join(find_code_blocks(page, 'sh')).splitlines():
        program, *words = shlex.split(line, comments=True)
        assert program in ('mmpst', 'make', 'pip')
        if program == 'mmpst':
            cli(*words, *QUICK_OPTIONS.get(words[0], []))
    for code in find_code_blocks(page, 'python'):
        exec(code, {})


def test_readme_commands(checkout, cli, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run_page(checkout / 'README.md', cli)
    assert 1.3 < float(capsys.readouterr().out.split()[0]) < 2
    assert (tmp_path / 'demo.html').exists() and (tmp_path / 'report.html').exists()


def test_tutorial(checkout, small_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(small_data, 'data/sim')
    exec(''.join(find_code_blocks(checkout / 'docs/tutorial.md', 'python')), namespace := {})
    labels = read_shot('data/sim/sim00006').get_frame_labels()
    np.testing.assert_allclose(read_shot('data/lab/41205').get_frame_labels(), labels, atol=2e-6)
    assert np.nanmedian(np.abs(namespace['predictions'].R.values - labels[:, 0])) < 0.1
    assert all(Path(name).exists() for name in ('traces.pdf', 'shape.nc', 'equilibrium.nc'))


def test_make_names_missing_python(checkout):
    command = ['make', '--always-make', 'install', 'PYTHON=false']
    result = subprocess.run(command, cwd=checkout, capture_output=True, text=True)
    assert result.returncode != 0
    assert result.stderr.startswith("error: mmpst needs Python 3.14; install it with 'uv python")


def test_documented_source_paths_exist(checkout):
    for name in ('architecture.md', 'paper.md'):
        for path in re.findall(r'`(\w+/[\w/]*(?:\.py)?)`', (checkout / 'docs' / name).read_text()):
            roots = checkout, checkout / 'mmpst', *checkout.glob('mmpst/*/')
            assert any((root / path).exists() for root in roots), (name, path)


def test_make_demo_ends_with_report(checkout, tmp_path):
    settings = dict(
        BIN=Path(sys.executable).parent, DEMO=tmp_path / 'demo', SHOTS=5, EPOCHS=1, TURNS=1
    )
    settings['OPTIONS'] = '--cfg-options warping=None'
    command = ['make', '--old-file=install', 'demo', *(f'{k}={v}' for k, v in settings.items())]
    result = subprocess.run(command, cwd=checkout, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert 'report.html' in [x for x in result.stdout.splitlines() if not x.startswith('make')][-1]


def write_g_file(path, shape):
    fields = dict.fromkeys(
        ['rdim', 'zdim', 'rcentr', 'rleft', 'zmid', 'rmagx', 'zmagx', 'simagx', 'sibdry', 'bcentr'],
        1.0,
    )
    profiles = dict.fromkeys(['fpol', 'pres', 'ffprime', 'pprime', 'qpsi'], np.ones(5))
    r, z = build_outline(shape).T
    with path.open('w') as file:
        shot, time_ms = map(int, path.name[1:].split('.'))
        data = dict(fields, **profiles, psi=np.ones((5, 5)), cpasma=3e5, rbdry=r, zbdry=z)
        geqdsk.write(data, file, shot=shot, time=time_ms)


def test_own_tokamak_page(checkout, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = checkout / 'docs/own_tokamak.md'
    simulate_campaign('sim', Campaign(6, 12, camera=Camera(160, 90, 'Mono12')))
    header, row = find_code_blocks(page, 'csv')[0].splitlines()
    Path('shots.csv').write_text(
        '\n'.join([header, *(f'{n}{row[5:]}' for n in range(30421, 30427))])
    )
    Path('movies').mkdir()
    Path('efit').mkdir()
    for number, shot in enumerate(read_shots('sim', list(find_shot_directories('sim'))), 30421):
        tifffile.imwrite(f'movies/cam2_{number}.tif', np.array(list(shot.frames())))
        for index, shape in enumerate(labels := shot.get_frame_labels()):
            if np.isfinite(shape).all():
                write_g_file(Path(f'efit/g{number}.{50 + 200 * index:05d}'), shape)
    run_page(page, cli)
    np.testing.assert_allclose(read_shot('data/mine/30426').get_frame_labels(), labels, atol=0.02)
    assert all(Path(name).exists() for name in ('contact_sheet.png', 'shape.mp4', 'report.html'))


def test_shot_writer_example(checkout, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    signals = dict(
        R=[1.7, 1.8], efit_time=[0, 1], frame_times=[0.5], frames=np.zeros((1, 270, 480), 'u1')
    )
    (code,) = find_code_blocks(checkout / 'docs/archives.md', 'python')
    exec(code, dict(fetch=lambda name: signals.get(name, [0.5, 0.5])))
    assert read_shot('data/mine/6227').get_frame_labels()[0, 0] == pytest.approx(1.75)


def test_links_resolve(checkout):
    for page in (checkout / 'README.md', *checkout.glob('docs/*.md')):
        for name, anchor in re.findall(r'\]\((?!http)([^)#]*)#?([^)]*)\)', page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), (page, name)
            if anchor:
                headings = re.findall(r'^#+ (.*)', target.read_text().lower(), re.MULTILINE)
                assert anchor in [re.sub(r'[^\w -]', '', h).replace(' ', '-') for h in headings], (
                    page
                )
