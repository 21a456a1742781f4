"""The labelled frames of a data directory."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

import msgspec
import numpy as np
import torch
from mmengine.dataset import BaseDataset

from mmpst.camera.spec import Crop, ReductionMethod
from mmpst.camera.stacking import compute_stack_indices, estimate_frame_period
from mmpst.datasets.boundary import complete_boundary_labels, read_boundary_spec
from mmpst.datasets.cache import cache_reduced_frames, read_cached_frames
from mmpst.datasets.synthetic import complete_simulate_settings, get_synthetic_data
from mmpst.datasets.transforms import DEFAULT_PIPELINE
from mmpst.errors import InputError
from mmpst.files import PathLike
from mmpst.plasma.boundary_targets import BoundarySpec, check_boundary_targets
from mmpst.plasma.card import Coverage, DataCard
from mmpst.plasma.targets import SHAPE_TARGETS, Target, TargetList
from mmpst.registry import DATASETS
from mmpst.shots.data_directory import (
    check_target_labels,
    read_reduction,
    read_shots,
    read_split,
    select_time_blocks,
)
from mmpst.shots.folder import Shot, get_common_as_stored
from mmpst.shots.identity import compute_identity
from mmpst.shots.recording import match_shot_to_model
from mmpst.simulation.campaign import SIMULATOR_VERSION

# Below this ratio of the longest to the shortest exposure, the exposure counts as constant.
_MIN_EXPOSURE_RATIO = 1.01


class _Settings(msgspec.Struct):
    """The types of CCDDataset's arguments, which come from a config."""

    split: str
    shots: list[str | int] | None
    crop: Crop | None
    size: int
    stack: int
    frame_period_s: Annotated[float, msgspec.Meta(gt=0)] | None
    ramp_s: Annotated[float, msgspec.Meta(ge=0)]
    simulate: dict[str, Any] | None
    extra_targets: list[Target]
    boundary: dict[str, Any] | None


@DATASETS.register_module()
class CCDDataset(BaseDataset):
    """One item for each frame that has a label for at least one target.

    Args:
        data_root: A directory of shot directories; None for simulated shots.
        split: 'train', 'val' or 'test'.
        shots: Shot names, instead of those of `split`.
        crop: x, y, width and height, instead of those of camera.json.
        reduce: 'area', 'sampled', or the paper's 'linear'.
        size: The width and height of a reduced frame.
        stack: The number of consecutive frames in one input.
        frame_period_s: The time between consecutive frames; by default, that of these shots.
        ramp_s: The duration of each ramp in equation 6.
        simulate: The settings of the simulated campaign, if `data_root` is None.
        simulator_version: The simulator of that campaign.
        extra_targets: The targets after the six shape parameters. `mmpst train` copies them from
            `model.head.extra_targets`.
        boundary: Adds the boundary targets. It holds `gaps`, and a `wall` to use instead of the
            data's. `mmpst train` copies it from the config's `boundary`.
        pipeline: The transforms that convert a result of `get_data_info` to an item.
        coverage: That of the data card. `mmpst train` sets 'interior' if calibration fails.
        time_blocks: Takes only the blocks of time of `split` from each of `shots`, as it does
            anyway from a directory of under three shots.

    Attributes:
        labels: (items, targets.size), with NaN for an absent target. `shot_index`, `exposure_ms`,
            `phase` and `frame_index`, which is (items, stack), have the same rows.
        simulate: All settings of the simulated campaign; None if `data_root` was given.
    """

    def __init__(
        self,
        data_root: PathLike | None = None,
        split: str = 'train',
        shots: list[str] | None = None,
        crop: Crop | None = None,
        reduce: ReductionMethod = 'area',
        size: int = 120,
        stack: int = 1,
        frame_period_s: float | None = None,
        ramp_s: float = 0.15,
        simulate: dict | None = None,
        simulator_version: int = SIMULATOR_VERSION,
        extra_targets: Sequence[dict] = (),
        boundary: dict | None = None,
        pipeline: Sequence[dict] = DEFAULT_PIPELINE,
        coverage: Coverage = 'campaign',
        time_blocks: bool = False,
    ) -> None:
        settings = _validate_settings(
            split=split,
            shots=shots,
            crop=crop,
            size=size,
            stack=stack,
            frame_period_s=frame_period_s,
            ramp_s=ramp_s,
            simulate=simulate,
            extra_targets=extra_targets,
            boundary=boundary,
        )
        super().__init__(pipeline=list(pipeline), lazy_init=True)
        self.simulate: dict | None = None
        if data_root is None:
            defaults = dict(simulator_version=simulator_version)
            self.simulate = complete_simulate_settings(defaults | (settings.simulate or {}))
            data_root = get_synthetic_data(self.simulate)
        self.split = read_split(data_root) if shots is None else {split: list(map(str, shots))}
        if not self.split.get(split):
            raise InputError(f'{data_root}: has no {split} shots; name some in its split.json.')
        self.data_root: Path = Path(data_root)  # type: ignore[assignment]
        self.ramp_s, self._coverage = settings.ramp_s, coverage
        self.boundary_spec: BoundarySpec | None = None
        if settings.boundary is not None:
            self.boundary_spec = read_boundary_spec(data_root, settings.boundary)
        boundary_targets = self.boundary_spec.targets if self.boundary_spec else ()
        self.targets = TargetList([*SHAPE_TARGETS, *boundary_targets, *settings.extra_targets])
        check_boundary_targets(self.targets, self.boundary_spec)
        self.shots = read_shots(data_root, self.split[split])
        camera = self.shots[0].camera
        self.reduction = read_reduction(data_root, camera, settings.crop, reduce, size, stack)
        time_blocks = time_blocks or (shots is None and self.split['train'] == self.split['val'])
        self._index_labelled_frames(split if time_blocks else None)
        self.set_frame_period(
            settings.frame_period_s or estimate_frame_period(shot.time_s for shot in self.shots)
        )
        self._cache_paths = cache_reduced_frames(self.shots, self.reduction)
        self._metainfo['targets'] = msgspec.to_builtins(list(self.targets))
        self._fully_initialized = True

    @classmethod
    def from_card(
        cls, card: DataCard, data_root: PathLike, shots: list[str], **settings: Any
    ) -> Self:
        """The named shots, read as the model's training shots were."""
        check_camera(card, data_root, shots[0])
        dataset = cls(data_root, shots=shots, **get_card_settings(card), **settings)
        dataset.check_compatible(card)
        return dataset

    def _index_labelled_frames(self, block_split: str | None) -> None:
        rows, unlabelled_count = [], 0
        for shot_index, shot in enumerate(self.shots):
            labels = shot.get_frame_labels(self.targets, self.boundary_spec)
            frame_indices = np.flatnonzero(np.isfinite(labels).any(axis=1))
            unlabelled_count += len(labels) - len(frame_indices)
            if block_split:
                frame_indices = select_time_blocks(frame_indices, block_split)
            if shot.labels is not None and frame_indices.size:
                rows.append((
                    np.full(frame_indices.size, shot_index),
                    frame_indices,
                    shot.exposure_ms[frame_indices],
                    labels[frame_indices],
                    shot.labels.get_phases(shot.time_s[frame_indices], self.ramp_s),
                ))  # fmt: skip
        if not rows:
            raise InputError(
                f'{self.data_root}: no frame of shots {self.shots[0].name} to '
                f'{self.shots[-1].name} has a label; check their labels.csv.'
            )
        columns = [np.concatenate(column) for column in zip(*rows, strict=True)]
        self.shot_index, self._labelled_frames, self.exposure_ms, self.labels, self.phase = columns
        self.unlabelled_count = unlabelled_count

    def set_frame_period(self, frame_period_s: float) -> None:
        """Recomputes `frame_index`: a stack does not reach back across a longer pause."""
        self.frame_period_s = frame_period_s
        stacks = [
            compute_stack_indices(shot.time_s, self.reduction.stack, frame_period_s)
            for shot in self.shots
        ]
        shot_offsets = np.cumsum([0, *map(len, stacks)])
        rows = shot_offsets[self.shot_index] + self._labelled_frames
        self.frame_index = np.concatenate(stacks)[rows]

    def __getstate__(self) -> dict[str, Any]:
        """A loader's worker reads only the cache, and open movies cannot be pickled."""
        return vars(self) | dict(shots=[])

    def __deepcopy__(self, memo: dict) -> Self:
        """mmengine copies a dataloader's config, and a copy would lose its shots."""
        return self

    def __len__(self) -> int:
        return len(self.labels)

    def get_data_info(self, idx: int) -> dict[str, Any]:
        """The input of the pipeline."""
        shot_index = self.shot_index.item(idx)
        return dict(
            cache_path=self._cache_paths[shot_index],
            stack_indices=self.frame_index[idx],
            gt_values=self.labels[idx].copy(),
            exposure_ms=self.exposure_ms.item(idx),
            phase=self.phase.item(idx),
            shot_index=shot_index,
            frame_index=self._labelled_frames.item(idx),
        )

    def load_inputs(self, index: int) -> torch.Tensor:
        """The (3 * stack, size, size) float16 input of an item, without the pipeline."""
        path = self._cache_paths[self.shot_index[index]]
        return torch.from_numpy(read_cached_frames(path, self.frame_index[index]))

    @property
    def synthetic(self) -> bool:
        return any(shot.synthetic for shot in self.shots)

    @cached_property
    def card(self) -> DataCard:
        """The data card of a model that is trained on these shots."""
        labels, spec = self.labels, self.boundary_spec
        if spec:
            labels = complete_boundary_labels(self.data_root, self.targets, spec, labels)
        check_target_labels(self.data_root, self.targets, labels)
        min_ms, max_ms = float(self.exposure_ms.min()), float(self.exposure_ms.max())
        versions = [shot.simulator_version for shot in self.shots if shot.synthetic]
        return DataCard(
            self.reduction,
            label_min=tuple(np.nanmin(labels, axis=0).round(9).tolist()),
            label_max=tuple(np.nanmax(labels, axis=0).round(9).tolist()),
            label_mean=tuple(np.nanmean(labels, axis=0).tolist()),
            exposure_ms=(min_ms, max_ms) if max_ms > _MIN_EXPOSURE_RATIO * min_ms else None,
            frame_period_s=self.frame_period_s,
            ramp_s=self.ramp_s,
            synthetic=self.synthetic,
            train_shots=compute_identities(self.shots),
            val_shots=compute_identities(read_shots(self.data_root, self.split.get('val', []))),
            targets=tuple(self.targets),
            simulator_version=max(versions, default=1),
            wall=spec.wall if spec else None,
            gaps=spec.gaps if spec else (),
            coverage=self._coverage,
            as_stored=get_common_as_stored(self.shots),
        )

    def check_compatible(self, card: DataCard) -> None:
        """Raises InputError unless the model of `card` can be evaluated on this dataset."""
        hint = 'state the dataset settings once, in train_dataloader.dataset'
        expected = msgspec.structs.asdict(card.reduction)
        for name, value in msgspec.structs.asdict(self.reduction).items():
            if value != expected[name]:
                raise InputError(
                    f'{self.data_root}: these shots are reduced with {name} {value}, but the '
                    f'training shots with {expected[name]}; {hint}.'
                )
        if self.targets != card.target_list:
            raise InputError(
                f"{self.data_root}: this dataset's extra_targets differ from the model's; {hint}."
            )
        if self.boundary_spec != card.boundary_spec:
            raise InputError(
                f"{self.data_root}: this dataset's wall or gaps differ from the model's; {hint}."
            )
        is_unknown = np.isnan(self.exposure_ms)
        if card.exposure_ms and is_unknown.any():
            shot = self.shots[self.shot_index[is_unknown.argmax()]]
            raise InputError(
                f'{shot.path / "frames.csv"}: lacks exposure_ms, which the model uses; fill it in.'
            )


def get_card_settings(card: DataCard) -> dict[str, Any]:
    """The arguments of a CCDDataset that reads shots as the model of `card` needs them."""
    return dict(
        crop=card.reduction.crop,
        reduce=card.reduction.method,
        size=card.reduction.size,
        stack=card.reduction.stack,
        frame_period_s=card.frame_period_s or None,
        ramp_s=card.ramp_s,
        extra_targets=msgspec.to_builtins(card.extra_targets),
        boundary=msgspec.to_builtins(card.boundary_spec),
    )


def check_camera(card: DataCard, data_root: PathLike, shot_name: str) -> None:
    """Reports another camera before any frame is reduced with the card's crop."""
    (shot,) = read_shots(data_root, [shot_name])
    match_shot_to_model(shot, card, 'the model')
    hint = 'give shots of that camera'
    shot.camera.check_matches(card.reduction.camera, shot.path, 'the model', hint)


def compute_identities(shots: Sequence[Shot]) -> dict[str, str]:
    return {shot.name: compute_identity(shot) for shot in shots}


def _validate_settings(**settings: Any) -> _Settings:
    try:
        return msgspec.convert(settings, _Settings)
    except msgspec.ValidationError as error:
        cause = str(error).replace('`', '').replace('$.', '')
        raise InputError(f'a dataset setting is invalid ({cause}); correct the config.') from None
