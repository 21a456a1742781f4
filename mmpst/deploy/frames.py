"""The frames of a model's training and validation shots that export calibrates and checks on."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from mmpst.datasets import CCDDataset
from mmpst.errors import InputError
from mmpst.machine.description import Machine
from mmpst.plasma.card import DataCard
from mmpst.plasma.targets import TargetList
from mmpst.shots.identity import matches_identity
from mmpst.simulation.warping.generator import FrameGenerator
from mmpst.simulation.warping.shape_pool import ShapePool, decode_boundaries

_MAX_SHOTS, _MAX_FRAMES, _MAX_FRAMES_PER_SPARSE_TARGET = 256, 1024, 128
_SOURCE_COUNT = 96


@dataclass(frozen=True)
class LabelledFrames:
    image: np.ndarray
    """float16, as in the cache."""
    exposure_ms: np.ndarray
    labels: np.ndarray

    @classmethod
    def from_dataset(cls, dataset: CCDDataset) -> LabelledFrames:
        """A sample of its frames."""
        rows = _sample_rows(dataset.labels, dataset.targets)
        image = np.stack([dataset.load_inputs(row).numpy() for row in rows])
        exposure_ms = np.nan_to_num(dataset.exposure_ms[rows, None], nan=1.0).astype(np.float32)
        return cls(image, exposure_ms, dataset.labels[rows])

    def __len__(self) -> int:
        return len(self.image)

    def select_rows(self, rows: np.ndarray | slice) -> LabelledFrames:
        return LabelledFrames(self.image[rows], self.exposure_ms[rows], self.labels[rows])

    def concatenate(self, other: LabelledFrames) -> LabelledFrames:
        return LabelledFrames(
            np.concatenate([self.image, other.image]),
            np.concatenate([self.exposure_ms, other.exposure_ms]),
            np.concatenate([self.labels, other.labels]),
        )

    def subsample(self, max_count: int) -> LabelledFrames:
        return self.select_rows(sample_indices(len(self), max_count))

    def to_tensors(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The inputs of the graph."""
        return torch.from_numpy(self.image).float(), torch.from_numpy(self.exposure_ms)


def sample_indices(count: int, max_count: int) -> np.ndarray:
    """At most `max_count` evenly spaced indices below `count`."""
    return np.linspace(0, count - 1, min(count, max_count)).round().astype(int)


def load_frames(card: DataCard, data_directory: Path, split: str) -> LabelledFrames:
    """A sample of the model's 'train' or 'val' frames."""
    identities = card.train_shots if split == 'train' else card.val_shots
    hint = 'set `data` to the directory that the model was trained on'
    all_names = list(identities)
    names = [all_names[index] for index in sample_indices(len(all_names), _MAX_SHOTS)]
    for name in names:
        if not (data_directory / name).is_dir():
            raise InputError(
                f'{data_directory / name}: is missing, and export calibrates on it; {hint}.'
            )
    dataset = CCDDataset.from_card(
        card, data_directory, names, split=split, time_blocks=card.has_time_blocks
    )
    for shot in dataset.shots:
        if not matches_identity(shot, identities[shot.name]):
            raise InputError(f'{shot.path}: differs from the shot used in training; {hint}.')
    return LabelledFrames.from_dataset(dataset)


def generate_frames(card: DataCard, machine: Machine, training: LabelledFrames) -> LabelledFrames:
    """Frames like the generated ones of training, with other shapes and other light."""
    source_count = _SOURCE_COUNT if card.coverage == 'vessel' else 0
    known = decode_boundaries(card.target_list, training.labels, source_count)
    rows, boundaries = np.array(list(known), int), list(known.values())
    generator = FrameGenerator(machine, card.reduction, training.image[rows], boundaries)
    pool = ShapePool.draw(
        generator.chamber, [boundaries], _MAX_FRAMES, card.target_list, card.boundary_spec, seed=1
    )
    rng = np.random.default_rng(1)
    image, sources = generator.render_frames(pool.outlines, pool.x_point_flags, rng)
    exposure_ms = training.exposure_ms[rows[sources] if known else sources]
    return LabelledFrames(image.astype(np.float16), exposure_ms, pool.labels)


def _sample_rows(labels: np.ndarray, targets: TargetList) -> np.ndarray:
    """Evenly spaced rows, plus some for each target that few of those have."""
    rows = sample_indices(len(labels), _MAX_FRAMES)
    for columns in targets.slices.values():
        has_label = ~np.isnan(labels[:, columns]).all(axis=1)
        if has_label[rows].sum() < _MAX_FRAMES_PER_SPARSE_TARGET:
            labelled_rows = np.flatnonzero(has_label)
            indices = sample_indices(len(labelled_rows), _MAX_FRAMES_PER_SPARSE_TARGET)
            rows = np.union1d(rows, labelled_rows[indices])
    return rows
