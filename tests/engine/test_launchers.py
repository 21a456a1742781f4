import json
import os
import socket
import subprocess
import sys

import pytest

from mmpst.cli import tools
from mmpst.engine.testing import evaluate_model
from mmpst.models.checkpoint import read_checkpoint

# Starts --ntasks local processes, with the variables that Slurm gives each task.
MOCK_SRUN = """#!/usr/bin/env bash
while [[ $1 == --* ]]; do
    [[ $1 == --ntasks=* ]] && count=${1#*=}
    shift
done
for ((rank = 0; rank < count; rank++)); do
    SLURM_PROCID=$rank SLURM_LOCALID=$rank SLURM_NTASKS=$count SLURM_NODELIST=node "$@" &
    pids+=($!)
done
for pid in "${pids[@]}"; do wait "$pid" || exit; done
"""
MOCK_SCONTROL = '#!/usr/bin/env bash\necho 127.0.0.1\n'


def find_free_port():
    with socket.socket() as probe:
        probe.bind(('127.0.0.1', 0))
        return str(probe.getsockname()[1])


def test_two_processes_share_one_cache_and_agree_with_one(checkout, small_data, tmp_path):
    work_dir, cache = tmp_path / 'run', tmp_path / 'cache'
    env = os.environ | dict(PYTHON=sys.executable, PORT=find_free_port(), MMPST_CACHE=str(cache))
    arguments = ['pst_tiny', '2', '--data', small_data, '--work-dir', work_dir, '--epochs', '1']
    arguments += ['--cfg-options', 'warping=None']
    subprocess.run([checkout / 'tools/dist_train.sh', *arguments], env=env, check=True, timeout=300)
    assert len(list(cache.glob('frames/*/*.npy'))) == 5
    validation = evaluate_model(work_dir, cfg_options={'test_dataloader.dataset.split': 'val'})
    runtime_info = read_checkpoint(work_dir / 'last.pth')['message_hub']['runtime_info']
    assert runtime_info['best_error'] == pytest.approx(validation.metrics['mae/relative'], rel=1e-5)

    for name, text in dict(srun=MOCK_SRUN, scontrol=MOCK_SCONTROL).items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    env.pop('MASTER_ADDR', None)
    env |= dict(GPUS='2', MASTER_PORT=find_free_port(), PATH=f'{tmp_path}:{env["PATH"]}')
    arguments = ['partition', 'job', 'pst_tiny', work_dir, '--json', tmp_path / 'two.json']
    subprocess.run([checkout / 'tools/slurm_test.sh', *arguments], env=env, check=True, timeout=300)
    actual = json.loads((tmp_path / 'two.json').read_text())
    expected = evaluate_model(work_dir).metrics
    assert {key: actual[key] for key in expected} == pytest.approx(expected, rel=1e-5)


def test_scripts_accept_the_command_lines_of_mim(checkout, small_data, tmp_path, monkeypatch):
    """openmim 0.3.9 runs .mim/tools/*.py; with --launcher pytorch, torch adds --local-rank."""
    mim_directory = checkout / 'mmpst/.mim'
    config = mim_directory / 'configs/linear.py'
    common = ['--local-rank=0', '--launcher', 'none', '--work-dir', tmp_path]
    for script, run_script, arguments in (
        (
            'train.py',
            tools.run_train_script,
            ['--data', small_data, '--epochs', 1, '--no-validate'],
        ),
        ('test.py', tools.run_test_script, [tmp_path / 'best.pth']),
    ):
        path = mim_directory / 'tools' / script
        assert run_script.__name__ in path.read_text()
        monkeypatch.setattr(sys, 'argv', list(map(str, [path, config, *arguments, *common])))
        assert run_script() == 0
