import torch

from mmpst import weights
from mmpst.deploy.pretraining import PretrainingJob
from mmpst.models.checkpoint import load_checkpoint
from mmpst.realtime import ShapeEstimator
from mmpst.simulation.campaign import Campaign


def test_small_job_writes_files_like_the_shipped_ones(tmp_path):
    settings = dict(epochs=dict(pst_nano=1), demo_campaign=Campaign(5, 12), demo_epochs=1)
    PretrainingJob(
        tmp_path / 'work', tmp_path / 'out', machine_count=3, frames_per_machine=8, **settings
    ).build_all()
    built, shipped = (
        directory / 'pst_nano.pth' for directory in (tmp_path / 'out', weights.WEIGHTS_DIRECTORY)
    )
    assert torch.load(built)['state_dict'].keys() == torch.load(shipped)['state_dict'].keys()
    assert load_checkpoint(built).record.card.synthetic
    assert str(tmp_path).encode() not in built.read_bytes()
    demos = tmp_path / 'out' / 'demo', weights.DEMO_BUNDLE
    assert len({ShapeEstimator(demo).camera for demo in demos}) == 1
