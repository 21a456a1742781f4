"""One rule over every command: it replaces only an earlier output of the same type."""

import argparse
import shlex
import shutil
from pathlib import Path

import pytest

from mmpst.cli import build_parser, main
from mmpst.weights import DEMO_BUNDLE

SMALL_SIMULATION = '--shots 1 --frames 2 --camera 32x32:Mono8'
# For each command and output option: a command line, and the name of an output.
OUTPUTS = {
    ('simulate', 'DATA'): (f'simulate {{}} {SMALL_SIMULATION}', 'new'),
    ('labels', '--out'): ('labels shots/sim00001/labels.csv --out {}', 'new.csv'),
    ('import', '--out'): ('import shots/sim00001 --shot 7 --overwrite --out {}', 'new'),
    ('inspect', '--picture'): ('inspect shots --picture {}', 'new.png'),
    ('calibrate', '--out'): ('calibrate shots --out {}', 'new.json'),
    ('train', '--work-dir'): ('train pst_nano --data shots --epochs 1 --work-dir {}', 'new'),
    ('finetune', '--work-dir'): ('finetune run --data shots --work-dir {}', 'new'),
    ('benchmark scenarios', '--work-dir'): ('benchmark scenarios --work-dir {}', 'new'),
    ('test', '--picture'): ('test run --data shots --picture {}', 'new.pdf'),
    ('test', '--json'): ('test run --data shots --json {}', 'new.json'),
    ('export', '--out'): ('export run --data shots --precision fp32 --out {}', 'new'),
    ('predict', '--out'): ('predict bundle shots/sim00010 --out {}', 'new.csv'),
    ('predict', '--video'): ('predict bundle shots/sim00010 --out a.csv --video {}', 'new.mp4'),
    ('demo', '--out'): ('demo --out {}', 'new.html'),
    ('report', '--out'): ('report bundle shots/sim00010 --out {}', 'new.html'),
    ('report', '--figures'): ('report bundle shots/sim00010 --out a.html --figures {}', 'new'),
    ('control', '--out'): (f'control {DEMO_BUNDLE} --window-s 0.01 --out {{}}', 'new.svg'),
    ('benchmark zoo', '--out'): ('benchmark zoo --out {}', 'new'),
    ('benchmark zoo', '--work-dir'): ('benchmark zoo --models linear --work-dir {}', 'new'),
}
# What a directory output would contain, for a user's files to collide with.
NAMES_IN_DIRECTORIES = (
    'bundle.json', 'model.onnx', 'split.json', 'pst_nano.py', 'best.pth', 'traces.png',
    'model-index.yml', '7/labels.csv', '7/frames.csv', 'linear/metrics.json',
)  # fmt: skip
# It needs a shot with outlines, and claims its directory as `benchmark scenarios` does.
TESTED_THROUGH_ANOTHER = {('benchmark mast', '--work-dir')}
OUTPUT_OPTIONS = {'--out', '--picture', '--video', '--figures', '--work-dir', '--json'}
# These only ever create files, under names with a timestamp.
APPEND_ONLY = {('test', '--work-dir')}
RERUN_OUTPUTS = [
    ('labels', '--out'), ('import', '--out'), ('inspect', '--picture'), ('test', '--picture'),
    ('test', '--json'), ('export', '--out'), ('predict', '--out'), ('predict', '--video'),
    ('report', '--figures'), ('control', '--out'),
]  # fmt: skip


@pytest.fixture(autouse=True)
def working_copy(checkout, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(checkout / 'tests/data/released/ba873a0', tmp_path / 'copy'))


def list_commands(parser):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for subparser in action.choices.values():
                yield subparser
                yield from list_commands(subparser)


def read_tree():
    return {path: path.read_bytes() for path in Path().rglob('*') if path.is_file()}


def run_with_output(key, path):
    return main(shlex.split(OUTPUTS[key][0].format(path)))


def test_every_output_option_is_listed():
    for parser in list_commands(build_parser()):
        for action in parser._actions:
            # The CLI checks a results file before it calls any command.
            if action.dest != 'results_path':
                for option in OUTPUT_OPTIONS.intersection(action.option_strings):
                    assert (parser.prog.removeprefix('mmpst '), option) in {
                        *OUTPUTS,
                        *APPEND_ONLY,
                        *TESTED_THROUGH_ANOTHER,
                    }


@pytest.mark.parametrize('key', OUTPUTS, ids=' '.join)
def test_users_file_is_refused_before_any_write(key, capsys):
    output = Path(OUTPUTS[key][1])
    for path in [output] if output.suffix else [output / name for name in NAMES_IN_DIRECTORIES]:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text('time_s,notes\n1,irreplaceable\n')
    before = read_tree()
    assert run_with_output(key, output) == 1
    assert {path: data for path, data in read_tree().items() if data} == before
    assert f'{output}' in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize(
    ('key', 'path'),
    [
        (('labels', '--out'), 'shots/sim00002/frames.csv'),
        (('labels', '--out'), 'sim00010.csv'),
        (('predict', '--out'), 'shots/sim00010/labels.csv'),
        (('predict', '--out'), 'shots/sim00010/frames.csv'),
        (('test', '--json'), 'bundle/bundle.json'),
        (('test', '--json'), 'shots/sim00001/shot.json'),
        (('test', '--json'), 'run/best.pth'),
        (('export', '--out'), 'run'),
        (('export', '--out'), 'shots/sim00001'),
        (('simulate', 'DATA'), 'shots'),
    ],
)
def test_output_of_another_type_is_refused(key, path):
    before = read_tree()
    assert run_with_output(key, path) == 1
    assert read_tree() == before


@pytest.mark.parametrize('key', RERUN_OUTPUTS, ids=' '.join)
def test_rerun_replaces_output_and_removes_stale_partials(key):
    output = Path(OUTPUTS[key][1])
    assert run_with_output(key, output) == 0
    directory = output if key in (('import', '--out'), ('report', '--figures')) else Path()
    (directory / f'.partial-0123abcd-{output}').write_text('from a killed process')
    assert run_with_output(key, output) == 0
    assert not list(Path().rglob('.partial-*'))


def test_predictions_of_version_1_are_replaceable():
    assert run_with_output(('predict', '--out'), 'sim00010.csv') == 0
