"""The command, without a browser. test_page.py has the page."""

import shutil

import msgspec
import numpy as np
import pytest

from mmpst.realtime.bundle import Bundle, write_bundle_files
from mmpst.report import Study, write_page
from mmpst.report.demo import TRAINING_SEED
from mmpst.shots.data_directory import find_shot_directories
from mmpst.shots.identity import compute_identity

RUN_WITHOUT_TORCH = """
import sys
from mmpst.cli import main
assert main(sys.argv[1:]) == 0 and not {'torch', 'mmengine'} & set(sys.modules)
"""


def test_comparison_excludes_shots_that_any_bundle_has_seen(small_bundle, small_data, tmp_path):
    source, (inherited, *others) = Bundle(small_bundle), Study(small_bundle, small_data).shots
    card = msgspec.structs.replace(source.card, inherited_shots=(compute_identity(inherited),))
    manifest = msgspec.structs.replace(
        source.manifest, card=card, precisions={'fp32': source.manifest.precisions['fp32']}
    )
    write_bundle_files(tmp_path, manifest, [source.get_graph('fp32')], source.load_reference())
    study = Study(small_bundle, small_data, compare=[tmp_path])
    labels = np.vstack([shot.get_frame_labels() for shot in others])
    assert len(study.comparison) == 2
    for score in study.comparison.values():
        assert sorted(score.labels[:, 0]) == sorted(labels[np.isfinite(labels[:, 0]), 0])
        assert set(score.shot_index) == set(range(1, len(find_shot_directories(small_data))))


def test_single_unlabelled_shot_has_page_and_figures(small_bundle, small_shot, tmp_path):
    shot = shutil.copytree(small_shot, tmp_path / 'shot', ignore=shutil.ignore_patterns('labels*'))
    study = Study(small_bundle, shot)
    write_page(study, tmp_path / 'report.html')
    assert 'No error can be computed' in (tmp_path / 'report.html').read_text()
    assert set(study.figures()) == {'traces', 'boundaries', 'attention', 'brightness'}


def test_comparison_figure_fits_long_paths_and_has_no_whiskers_for_one_shot(
    extra_target_bundle, small_bundle, small_shot, tmp_path
):
    other = shutil.copytree(small_bundle, tmp_path / ('long_directory_' * 12) / '$\\other$')
    study = Study(extra_target_bundle, small_shot, compare=[other])
    figures = study.figures()
    assert {len(figures[name].axes) for name in ('traces', 'attention', 'comparison')} == {9}
    assert np.isnan(study.comparison[str(other)].mae[6:]).all()
    assert np.isnan(study.score.confidence_interval).all()
    (legend,) = figures['comparison'].legends
    assert legend.get_texts()[1].get_text().endswith('$\\other$')
    assert legend.get_window_extent().width < figures['comparison'].bbox.width


@pytest.mark.parametrize('name', ['report.html', 'figures/comparison.pdf', 'figures'])
def test_report_refuses_user_file_before_any_work(name, run_cli_expect_error, tmp_path):
    path = tmp_path / name
    path.parent.mkdir(exist_ok=True)
    path.write_text('<!doctype html><title>My notes</title>')
    options = ['--out', tmp_path / 'report.html', '--figures', tmp_path / 'figures']
    # The bundle does not exist, so the outputs are checked before it is opened.
    message = run_cli_expect_error('report', tmp_path / 'absent', tmp_path, *options)
    assert message.startswith(f'error: {path}: ')
    assert [path] == [child for child in tmp_path.rglob('*') if child.is_file()]
    assert 'My notes' in path.read_text()


def test_demo_needs_no_torch_and_replaces_only_a_report(python, run_cli_expect_error, tmp_path):
    out = tmp_path / 'demo.html'
    output = python('-c', RUN_WITHOUT_TORCH, 'demo', '--seed', 11, cwd=tmp_path)
    model_mae, baseline_mae = (
        np.array(line.split()[-6:], float) for line in output.splitlines()[3:5]
    )
    assert 'SYNTHETIC' in output
    assert np.mean(model_mae / baseline_mae) < 0.3
    # The earlier page passes the output check, so the seed is the cause.
    assert 'trained on' in run_cli_expect_error('demo', '--out', out, '--seed', TRAINING_SEED)
    out.write_text('My notes')
    assert 'would be lost' in run_cli_expect_error('demo', '--out', out)


def test_demo_knows_its_training_seed(tmp_path):
    from mmpst.deploy.pretraining import PretrainingJob

    assert PretrainingJob(tmp_path).demo_campaign.seed == TRAINING_SEED
