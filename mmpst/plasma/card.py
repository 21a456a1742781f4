"""The data card: the contract between data, model, bundle and estimator."""

import functools
from typing import Literal

import msgspec

from mmpst.camera.spec import Reduction
from mmpst.errors import InputError
from mmpst.plasma.boundary_targets import BoundarySpec, check_boundary_targets, has_boundary
from mmpst.plasma.gaps import Gap
from mmpst.plasma.targets import SHAPE_SLICE, SHAPE_TARGETS, Target, TargetList

Coverage = Literal['campaign', 'interior', 'vessel', 'synthetic']
"""The shapes that a model is trusted to read.

- campaign: those of its real frames, which were all that its config asked for.
- interior: only those well within the campaign, since the camera could not be calibrated.
- vessel: all that the vessel holds, learned from warped and synthetic frames besides real ones.
- synthetic: the same, learned with no real frame.
"""

_build_target_list = functools.cache(TargetList)


class DataCard(msgspec.Struct, frozen=True):
    """The input, the targets and the training shots of a model.

    Checkpoints and bundles store it. Fields that version 1 of those formats lacks have defaults
    that describe version 1.
    """

    reduction: Reduction
    label_min: tuple[float, ...]
    """Over the training frames, in the layout of `target_list`, as are the next two."""
    label_max: tuple[float, ...]
    label_mean: tuple[float, ...]
    exposure_ms: tuple[float, float] | None
    """The training range; None if it was unknown or constant, so that the model ignores it."""
    frame_period_s: float
    ramp_s: float
    synthetic: bool
    train_shots: dict[str, str]
    """The identity of each shot, by name. Only `mmpst.shots.identity` interprets an identity."""
    val_shots: dict[str, str]
    targets: tuple[Target, ...] = tuple(SHAPE_TARGETS)
    inherited_shots: tuple[str, ...] = ()
    """The identities of the shots of the initial weights and of the teacher."""
    simulator_version: int = 1
    """Of the simulator that rendered the shots, if they are synthetic."""
    wall: tuple[tuple[float, float], ...] | None = None
    """The points (r, z) of the wall to which the gaps are measured; None if there are no gaps."""
    gaps: tuple[Gap, ...] = ()
    """The user's gaps."""
    coverage: Coverage = 'campaign'
    as_stored: bool | None = True
    """That of the training shots: see `mmpst.shots.folder.Shot`."""

    def __post_init__(self) -> None:
        targets = self.target_list
        if targets.columns[SHAPE_SLICE] != SHAPE_TARGETS.columns:
            raise InputError(
                f'targets are {", ".join(targets.names)}; '
                f'start the list with {", ".join(SHAPE_TARGETS.names)}.'
            )
        if {len(self.label_min), len(self.label_max), len(self.label_mean)} != {targets.size}:
            raise InputError(f'the label statistics do not have {targets.size} values each.')
        check_boundary_targets(targets, self.boundary_spec)

    @property
    def boundary_spec(self) -> BoundarySpec | None:
        """None for a model that does not predict the boundary."""
        return BoundarySpec(self.wall, self.gaps) if has_boundary(self.target_list) else None

    @property
    def has_time_blocks(self) -> bool:
        """Whether the model was validated on blocks of time from its training shots."""
        return bool(self.val_shots) and self.val_shots == self.train_shots

    @property
    def covers_vessel(self) -> bool:
        return self.coverage in ('vessel', 'synthetic')

    @property
    def extra_targets(self) -> tuple[Target, ...]:
        """The user's, which follow the six shape parameters and the boundary targets."""
        spec = self.boundary_spec
        return self.targets[len(SHAPE_TARGETS) + (len(spec.targets) if spec else 0) :]

    @property
    def target_list(self) -> TargetList:
        return _build_target_list(self.targets)
