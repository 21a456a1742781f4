import shlex

import pytest

from mmpst.cli import build_parser, main

COMMANDS = ['simulate', 'labels', 'train', 'test', 'export', 'predict', 'import', 'inspect']
COMMANDS += ['serve', 'control', 'report', 'demo', 'benchmark trust', 'benchmark serve']
COMMANDS += [
    f'benchmark {name}'
    for name in ('latency', 'backends', 'training', 'zoo', 'throughput', 'interfaces')
]


@pytest.mark.parametrize('command', COMMANDS)
def test_help_example_parses(command, capsys):
    with pytest.raises(SystemExit):
        main([*command.split(), '--help'])
    example = shlex.split(capsys.readouterr().out.partition('example:')[2])
    assert build_parser().parse_args(example[1:]).command_parser.prog == f'mmpst {command}'


def test_parsing_loads_no_heavy_package(python):
    code = 'import sys, mmpst.cli; mmpst.cli.build_parser(); print(*sys.modules)'
    assert not {'numpy', 'torch', 'mmengine'} & set(python('-c', code).split())


def test_empty_data_path_is_refused(capsys):
    with pytest.raises(SystemExit, match='2'):
        main(['train', 'pst_tiny', '--data', ''])
    assert capsys.readouterr().err.count('\n') == 1


@pytest.mark.parametrize(
    ('options', 'cause'),
    [
        (['--shots', 0], '--shots is 0; give 1 to 99999'),
        (['--seed', -1], '--seed is -1; give 0 to'),
        (['--camera', '1080p'], 'WxH:FORMAT'),
        (['--camera', '8x8:Mono8'], '16 to 16384'),
        (['--shots', 99999, '--frames', 100000], 'B free'),
    ],
)
def test_simulate_refuses_invalid_options_before_writing(
    options, cause, run_cli_expect_error, tmp_path
):
    assert cause in run_cli_expect_error('simulate', tmp_path / 'data', *options)
    assert not any(tmp_path.iterdir())


def test_simulate_reads_machine_settings(cli, run_cli_expect_error, tmp_path):
    machine, small_campaign = (
        tmp_path / 'machine.json',
        ('--shots', 1, '--frames', 3, '--camera', '32x32:Mono8'),
    )
    machine.write_text(
        '{"vessel": {"major_radius": 0.85, "minor_radius": 0.6}, "view": {"yaw_deg": 30}}'
    )
    cli('simulate', tmp_path / 'data', '--machine', machine, *small_campaign)
    assert (
        float((tmp_path / 'data/sim00001/labels.csv').read_text().splitlines()[100].split(',')[1])
        < 1
    )
    machine.write_text('{"vessel": {"radius": 0.85}}')
    assert 'unknown field `radius`' in run_cli_expect_error(
        'simulate', tmp_path / 'other', '--machine', machine
    )
