"""Training data in which generated frames of every shape accompany the real ones."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any

import msgspec
import numpy as np
import torch

from mmpst.datasets.ccd import CCDDataset
from mmpst.errors import InputError
from mmpst.formats import read_flux_equilibria
from mmpst.machine.description import Machine, read_machine
from mmpst.plasma.boundary import Boundary
from mmpst.plasma.card import DataCard
from mmpst.plasma.labels import FLAT_TOP
from mmpst.plasma.wall import check_wall_contains
from mmpst.registry import DATASETS
from mmpst.shots.folder import LABELS_NAME
from mmpst.shots.wall import check_wall_holds_labels
from mmpst.simulation.warping.generator import FrameGenerator, build_chamber
from mmpst.simulation.warping.shape_pool import ShapePool, decode_boundaries

_MIN_EPOCH_LENGTH, _MAX_GENERATED_PER_EPOCH = 4096, 150_000
# A few real frames are repeated until they are this fraction of an epoch.
_MIN_REAL_FRACTION = 0.1
_MIN_SHOTS_FOR_EXPOSURE = 20
_MAX_ASPECT_RATIO_ERROR, _MAX_CHECKED_SHOTS = 0.01, 8

Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]


class WarpingSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A config's `warping`. docs/training.md describes each field."""

    machine: str | None = None
    equilibria: tuple[str, ...] = ()
    real_fraction: Annotated[float, msgspec.Meta(ge=0, lt=1)] = 0.3
    synthetic_fraction: Fraction = 0.25
    shape_count: Annotated[int, msgspec.Meta(ge=100, le=10**6)] = 24_000
    source_count: Annotated[int, msgspec.Meta(ge=1, le=10**4)] = 512
    earlier_data: str | None = None
    """With the next two: an earlier campaign, whose light and shapes are replayed."""
    earlier_shots: tuple[str, ...] = ()
    earlier_machine: str | None = None

    @classmethod
    def parse(cls, settings: Any) -> WarpingSettings:
        try:
            return msgspec.convert(settings, cls)
        except msgspec.ValidationError as error:
            cause = str(error).replace('`', '').replace('$.', '')
            raise InputError(f"the config's warping is invalid ({cause}); correct it.") from None


@DATASETS.register_module()
class WarpedDataset(CCDDataset):
    """The real frames, followed by items that are generated anew each time that they are read.

    Args:
        warping: The fields of `WarpingSettings`. With a `real_fraction` of 0, the shots give
            only the camera, and no light.
    """

    def __init__(self, warping: dict, **settings: Any) -> None:
        super().__init__(**settings)
        self.warping = options = WarpingSettings.parse(warping)
        if options.machine is None:
            raise InputError("the dataset's warping names no machine; give its JSON as `machine`.")
        self.machine = read_machine(options.machine)
        wall = build_chamber(self.machine).wall
        _check_machine(self, self.machine, wall, options.machine)
        planned = _read_planned_boundaries(wall, options)
        self._generator, known_by_row = _build_generator(self, self.machine, options)
        self._source_rows, earlier_by_row = np.array(list(known_by_row), int), dict[int, Boundary]()
        if options.earlier_data and options.earlier_machine:
            settings.update(data_root=options.earlier_data, shots=list(options.earlier_shots))
            earlier_generator, earlier_by_row = _build_generator(
                CCDDataset(**settings), read_machine(options.earlier_machine), options
            )
            self._generator.adopt_light(earlier_generator)
        self._pool = ShapePool.draw(
            self._generator.chamber,
            [list(known_by_row.values()), list(earlier_by_row.values()), planned],
            options.shape_count,
            self.targets,
            self.boundary_spec,
        )
        real_count, generated_count = len(self.labels), _MIN_EPOCH_LENGTH
        self._real_length = 0
        if options.real_fraction:
            repeat_count = max(int(_MIN_REAL_FRACTION * _MIN_EPOCH_LENGTH / real_count), 1)
            self._real_length = real_count * repeat_count
            generated_count = math.ceil(real_count * (1 / options.real_fraction - 1))
        generated_count = max(generated_count, _MIN_EPOCH_LENGTH - self._real_length)
        self._length = self._real_length + min(generated_count, _MAX_GENERATED_PER_EPOCH)

    def __len__(self) -> int:
        return self._length

    def __getitems__(self, indices: Sequence[int]) -> list[dict]:
        """torch's loader calls this for a batch. Projecting many frames at once is faster."""
        generated = iter(self._generate_infos(sum(i >= self._real_length for i in indices)))
        return [
            self.pipeline(next(generated) if i >= self._real_length else self.get_data_info(i))
            for i in indices
        ]

    def get_data_info(self, idx: int) -> dict[str, Any]:
        if idx >= self._real_length:
            return self._generate_infos(1)[0]
        return super().get_data_info(idx % len(self.labels))

    def _generate_infos(self, count: int) -> list[dict[str, Any]]:
        if not count:
            return []
        # torch's generator is the one that mmengine seeds for each process and worker.
        rng = np.random.default_rng(int(torch.randint(2**62, ())))
        pool = self._pool.select_rows(rng.integers(len(self._pool.labels), size=count))
        frames, sources = self._generator.render_frames(pool.outlines, pool.x_point_flags, rng)
        source_rows = self._source_rows[sources] if len(self._source_rows) else sources
        return [
            dict(
                reduced_frames=frame,
                gt_values=labels,
                exposure_ms=self.exposure_ms.item(row),
                phase=FLAT_TOP,
                shot_index=-1,
                frame_index=-1,
            )
            for frame, labels, row in zip(
                torch.from_numpy(frames).half().numpy(), pool.labels, source_rows, strict=True
            )
        ]

    @cached_property
    def card(self) -> DataCard:
        """Its ranges include the generated shapes."""
        card, labels = super().card, self._pool.labels
        # A resumed run compares these, and another CPU may differ in their last digits.
        low = np.fmin(card.label_min, np.fmin.reduce(labels).round(3))
        high = np.fmax(card.label_max, np.fmax.reduce(labels).round(3))
        has_real_frames = bool(self._real_length)
        # The exposures of a few shots say nothing of the next one's, which would be flagged.
        uses_exposure = has_real_frames and len(self.shots) >= _MIN_SHOTS_FOR_EXPOSURE
        return msgspec.structs.replace(
            card,
            label_min=tuple(low.tolist()),
            label_max=tuple(high.tolist()),
            exposure_ms=card.exposure_ms if uses_exposure else None,
            coverage='vessel' if has_real_frames else 'synthetic',
        )


def _check_machine(dataset: CCDDataset, machine: Machine, wall: np.ndarray, source: str) -> None:
    camera = dataset.reduction.camera
    if machine.calibration:
        width, height = machine.calibration.image_size
        if abs(camera.width / camera.height * height / width - 1) > _MAX_ASPECT_RATIO_ERROR:
            raise InputError(
                f'{source}: was calibrated on frames of {width}x{height}, but those of '
                f'{dataset.data_root} are {camera}; leave out `machine` to calibrate on them.'
            )
    for shot in dataset.shots[:_MAX_CHECKED_SHOTS]:
        if shot.labels is not None:
            check_wall_holds_labels(wall, shot.labels, source, shot.path / LABELS_NAME)


def _build_generator(
    dataset: CCDDataset, machine: Machine, options: WarpingSettings
) -> tuple[FrameGenerator, dict[int, Boundary]]:
    """Also returns the boundary of each row of `dataset` whose light it warps."""
    source_count = options.source_count if options.real_fraction else 0
    known = decode_boundaries(dataset.targets, dataset.labels, source_count)
    frames = np.array([dataset.load_inputs(row).numpy() for row in known])
    generator = FrameGenerator(
        machine, dataset.reduction, frames, list(known.values()), options.synthetic_fraction
    )
    return generator, known


def _read_planned_boundaries(wall: np.ndarray, options: WarpingSettings) -> list[Boundary]:
    if not options.equilibria:
        return []
    boundaries = []
    for equilibrium in read_flux_equilibria(options.equilibria):
        assert equilibrium.boundary
        outline = equilibrium.boundary.outline
        check_wall_contains(wall, outline, options.machine, equilibrium.source)
        boundaries.append(equilibrium.boundary)
    return boundaries
