"""Each failure gives one line with its true cause."""

import argparse
import errno
import os
import resource
import subprocess
import sys
import warnings

import numpy as np
import pytest

from mmpst.cli import main, run_command
from mmpst.cli.parsing import Parser
from mmpst.errors import InputError, wrap_read_errors
from mmpst.plasma.outline import measure_shape
from mmpst.plasma.targets import TargetList


def run_action(action, *arguments):
    parser = Parser('mmpst')
    parser.add_argument('--frame-rate', dest='fps')
    parser.set_defaults(run=lambda _: action())
    return run_command(parser, arguments)


def raise_error(error):
    raise error


def read_with_internal_error():
    with wrap_read_errors('movie.h5'):
        TargetList([argparse.Namespace(size=1)])


def test_internal_error_is_not_blamed_on_input(capsys):
    assert run_action(read_with_internal_error) == 70
    (line,) = capsys.readouterr().err.splitlines()
    assert 'AttributeError' in line and '--traceback' in line and 'movie.h5' not in line
    with pytest.raises(AttributeError):
        run_action(read_with_internal_error, '--traceback')


def test_library_error_names_the_file(tmp_path):
    (tmp_path / 'x.npy').write_bytes(b'\x93NUMPY\x01')
    with pytest.raises(InputError, match=r'^x\.npy: cannot be read'), wrap_read_errors('x.npy'):
        np.load(tmp_path / 'x.npy')


@pytest.mark.parametrize('position', [0, 1])
def test_traceback_flag_is_accepted_before_and_after_command(position, tmp_path):
    arguments = ['inspect', str(tmp_path / 'missing')]
    arguments.insert(position, '--traceback')
    with pytest.raises(InputError):
        main(arguments)


def test_parameter_is_printed_as_flag(capsys):
    assert run_action(lambda: raise_error(InputError('a.npy: set `fps`, not `other`.'))) == 1
    assert capsys.readouterr().err == 'error: a.npy: set --frame-rate, not `other`.\n'


def test_numpy_warnings_stay_visible():
    with warnings.catch_warnings(record=True) as caught:
        run_action(lambda: print(measure_shape(np.ones((4, 2)))))
    assert RuntimeWarning in [warning.category for warning in caught]


def test_interrupt_names_no_other_command(capsys):
    assert run_action(lambda: raise_error(KeyboardInterrupt())) == 130
    assert 'run the command again' in capsys.readouterr().err


def test_closed_pipe_is_quiet(small_data, tmp_path):
    read_end, write_end = os.pipe()
    os.close(read_end)
    command = [sys.executable, '-m', 'mmpst', 'labels', small_data / 'sim00001/labels.csv']
    command += ['--out', tmp_path / 'labels.csv']
    result = subprocess.run(command, stdout=write_end, stderr=subprocess.PIPE, text=True)
    os.close(write_end)
    assert (result.returncode, result.stderr) == (141, '')


def test_failed_write_names_output_and_cause(small_data, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    out = tmp_path / 'labels.csv'
    command = [sys.executable, '-B', '-m', 'mmpst', 'labels', small_data / 'sim00001/labels.csv']
    result = subprocess.run(
        [*command, '--out', out], preexec_fn=limit_file_size, capture_output=True, text=True
    )
    assert result.returncode == 1
    assert result.stderr.startswith(f'error: {out}: {os.strerror(errno.EFBIG)}; ')
    assert not any(tmp_path.iterdir())


def test_unwritable_output_is_named(small_data, run_cli_expect_error):
    labels = small_data / 'sim00001/labels.csv'
    assert run_cli_expect_error('labels', labels, '--out', '/proc/labels.csv').startswith(
        'error: /proc/labels.csv: '
    )
