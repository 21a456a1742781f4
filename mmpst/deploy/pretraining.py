"""The job that builds the files in mmpst/weights."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import torch

from mmpst.atomic import atomic_file
from mmpst.datasets.synthetic import get_synthetic_data
from mmpst.deploy.export import write_bundle
from mmpst.deploy.preparation import prepare_model
from mmpst.engine.config import load_config
from mmpst.engine.training import train_model
from mmpst.engine.work_directory import LAST_CHECKPOINT
from mmpst.models.checkpoint import load_checkpoint
from mmpst.outputs import check_output
from mmpst.realtime.bundle import BUNDLE_DIRECTORY
from mmpst.simulation.campaign import Campaign
from mmpst.simulation.legacy.fleet import simulate_fleet
from mmpst.weights import DEMO_BUNDLE, WEIGHTS_DIRECTORY

_FLEET_OPTIONS = {
    'model.type': 'FleetRegressor',
    'warping': None,
    # Among so many views, few corruptions are distinguishable from another machine.
    'model.data_preprocessor.fault_injection.fraction': 0.05,
    # A shift is barely detectable on an unknown wall. Fine-tuning on one machine learns it.
    'model.data_preprocessor.augment': dict(gain=3.5, shift=0.004, zoom=0.002),
}


@dataclass(frozen=True)
class PretrainingJob:
    """Each step resumes from the state that an earlier call left in `work_directory`."""

    work_directory: Path
    output_directory: Path = WEIGHTS_DIRECTORY
    machine_count: int = 800
    frames_per_machine: int = 80
    epochs: Mapping[str, int] = field(default_factory=lambda: dict(pst_nano=36, pst_tiny=18))
    demo_campaign: Campaign = field(default_factory=lambda: Campaign(shots=400, frames=20, seed=8))
    demo_epochs: int | None = None
    """By default, those of the config's frame budget."""

    def build_all(self) -> None:
        check_output(self.output_directory / DEMO_BUNDLE.name, BUNDLE_DIRECTORY)
        for name in self.epochs:
            self.pretrain_model(name)
        self.build_demo_bundle()

    def pretrain_model(self, name: str) -> None:
        fleet, work_dir = self.work_directory / 'fleet', self.work_directory / name
        if not fleet.exists():
            simulate_fleet(fleet, self.machine_count, self.frames_per_machine)
        cfg = load_config(name, _FLEET_OPTIONS | {'model.machines': self.machine_count})
        train_model(cfg, fleet, work_dir, self.epochs[name], resume=True, check_data=False)
        # The validation machine has no trained embedding, so its error cannot select an epoch.
        _save_weights(work_dir / LAST_CHECKPOINT, self.output_directory / f'{name}.pth')

    def build_demo_bundle(self) -> None:
        data, work_dir = get_synthetic_data(self.demo_campaign), self.work_directory / 'demo'
        best = train_model('pst_nano', data, work_dir, self.demo_epochs, resume=True)
        write_bundle(prepare_model(load_checkpoint(best)), self.output_directory / DEMO_BUNDLE.name)


def _save_weights(checkpoint_path: Path, output_path: Path) -> None:
    """Saves a FleetRegressor as a ShapeRegressor in fp16, with no local path or shot name."""
    checkpoint = load_checkpoint(checkpoint_path)
    card = msgspec.structs.replace(checkpoint.record.card, train_shots={}, val_shots={})
    model_cfg = checkpoint.record.model | dict(type='ShapeRegressor')
    del model_cfg['machines'], checkpoint.model.fleet
    state_dict = dict(checkpoint.model.half().state_dict())
    record = msgspec.structs.replace(checkpoint.record, card=card, model=model_cfg, data_root='')
    meta = dict(mmpst=msgspec.json.encode(record).decode())
    with atomic_file(output_path) as temporary_path, temporary_path.open('wb') as file:
        torch.save(dict(meta=meta, state_dict=state_dict), file)
