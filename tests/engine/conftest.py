import logging
import shutil

import pytest

from mmpst.engine.training import train_model


@pytest.fixture(scope='session')
def shared_run(small_data, tmp_path_factory):
    """The work directory of two epochs of `linear`. Tests must not write into it."""
    options = {'custom_hooks': [dict(type='DataCardHook')]}
    directory = tmp_path_factory.mktemp('shared_run')
    train_model('linear', small_data, directory, epochs=2, cfg_options=options)
    return directory


@pytest.fixture
def run(shared_run, tmp_path):
    return shutil.copytree(shared_run, tmp_path / 'run')


@pytest.fixture
def train_linear(small_data, tmp_path, caplog):
    """Trains `linear` with config overrides and no figures, and returns the checkpoint's path."""
    caplog.set_level(logging.INFO, 'mmpst')

    def train(options=None, config='linear', **arguments):
        options = {'custom_hooks': [dict(type='DataCardHook'), dict(type='ProgressHook')]} | (
            options or {}
        )
        defaults = dict(data=small_data, work_dir=tmp_path / 'new', epochs=1, check_data=False)
        return train_model(config, **defaults | arguments, cfg_options=options)

    return train
