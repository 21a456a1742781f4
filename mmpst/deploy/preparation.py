"""From a checkpoint to a calibrated module that is ready to trace."""

import copy
import logging
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import torch

from mmpst.camera.spec import Camera
from mmpst.datasets.synthetic import get_data_directory
from mmpst.deploy.frames import LabelledFrames, generate_frames, load_frames, sample_indices
from mmpst.deploy.module import LabelledOutputs, NetworkOutputs, ShapeGraph
from mmpst.deploy.novelty import compute_usable_sigmas
from mmpst.engine.work_directory import LAST_CHECKPOINT, find_last_checkpoint
from mmpst.errors import InputError
from mmpst.files import PathLike
from mmpst.machine.description import Machine
from mmpst.models.checkpoint import LoadedCheckpoint, read_checkpoint, read_record
from mmpst.models.layers import fold_batch_norms
from mmpst.plasma.card import DataCard
from mmpst.realtime.bundle import REFERENCE_FRAMES
from mmpst.realtime.checks import QualityThresholds
from mmpst.realtime.graph import OutputLayout
from mmpst.realtime.manifest import Provenance
from mmpst.realtime.motion.fitting import fit_wall_reference
from mmpst.realtime.motion.reference import WallReference

_BATCH_SIZE = 16
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class PreparedModel:
    checkpoint_path: Path
    card: DataCard
    """For the camera of the bundle."""
    provenance: Provenance
    module: ShapeGraph
    """Calibrated, and with its BatchNorms folded."""
    thresholds: QualityThresholds
    training: LabelledFrames
    validation: LabelledFrames
    training_values: np.ndarray
    """The predictions for `training`."""
    validation_outputs: np.ndarray
    """The outputs of torch for `validation`, before folding."""
    familiar: LabelledFrames
    """`training`, and generated frames if the model learned from such."""
    machine: Machine | None
    walls: WallReference | None

    @property
    def layout(self) -> OutputLayout:
        return OutputLayout(self.card.target_list)

    @property
    def example_inputs(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Tracing needs only their shapes, and a batch size above 1."""
        return self.validation.select_rows(slice(2)).to_tensors()

    @property
    def reference_rows(self) -> np.ndarray:
        """The rows of `validation` that the bundle stores."""
        return sample_indices(len(self.validation), REFERENCE_FRAMES)


@torch.no_grad()
def prepare_model(
    checkpoint: LoadedCheckpoint, data: PathLike | None = None, camera: Camera | str | None = None
) -> PreparedModel:
    """Calibrates sigmas and thresholds. `data` and `camera` are as for `export_bundle`."""
    card = bundle_card = checkpoint.record.card
    if camera is not None:
        camera = Camera.parse(camera) if isinstance(camera, str) else camera
        reduction = card.reduction.rescale_to_camera(camera)
        bundle_card = msgspec.structs.replace(card, reduction=reduction)
    training, validation = _load_calibration_frames(checkpoint, data)

    module = ShapeGraph(copy.deepcopy(checkpoint.model)).eval()
    training_outputs = _run_network(module, training)
    validation_outputs = _run_network(module, validation)
    familiar, generated = training, None
    if machine := checkpoint.record.machine:
        generated_frames = generate_frames(card, machine, training)
        familiar = training.concatenate(generated_frames)
        generated = LabelledOutputs(_run_network(module, generated_frames), generated_frames.labels)
    descriptors = [training_outputs.descriptor]
    if generated:
        descriptors.append(generated.outputs.descriptor)
    if checkpoint.model.data_preprocessor.augment:  # Augmented frames are in distribution too.
        descriptors.append(_run_network(module, familiar, augment=True).descriptor)
    if not all(tensor.isfinite().all() for tensor in (*validation_outputs, *descriptors)):
        raise InputError(f'{checkpoint.path}: gives non-finite outputs; train it again.')
    module.calibrate(
        LabelledOutputs(validation_outputs, validation.labels),
        torch.cat(descriptors),
        generated,
        training.labels,
    )
    outputs = module.postprocess_outputs(validation_outputs).numpy()
    fold_batch_norms(module)
    walls = fit_wall_reference(
        card,
        machine,
        (training.image, training.exposure_ms),
        (validation.image, validation.exposure_ms),
        lambda *arrays: module(*map(torch.from_numpy, arrays)).numpy(),
    )

    # The quality checks see only the newest frame of a stack.
    images = (stack[-3:].astype(np.float32) for stack in (*training.image, *validation.image))
    thresholds = QualityThresholds.from_outputs(images, outputs, card)
    if card.covers_vessel:
        limits = np.maximum(thresholds.sigma_limits, compute_usable_sigmas(card))
        thresholds = msgspec.structs.replace(thresholds, sigma_limits=tuple(limits.tolist()))
    return PreparedModel(
        checkpoint.path,
        bundle_card,
        _build_provenance(checkpoint),
        module.eval(),
        thresholds,
        training,
        validation,
        training_outputs.values.numpy(),
        outputs,
        familiar,
        machine,
        walls,
    )


def _load_calibration_frames(
    checkpoint: LoadedCheckpoint, data: PathLike | None
) -> tuple[LabelledFrames, LabelledFrames]:
    record, card = checkpoint.record, checkpoint.record.card
    if not card.val_shots:
        raise InputError(
            f'{checkpoint.path}: names no validation shots, which export calibrates on; '
            'train a model with some.'
        )
    directory = (
        get_data_directory(record.data_root, record.simulate) if data is None else Path(data)
    )
    training = load_frames(card, directory, 'train')
    validation = load_frames(card, directory, 'val')
    is_unlabelled = np.isnan(validation.labels).all(axis=0)
    if spec := card.boundary_spec:
        slices = {target.name: card.target_list.slices[target.name] for target in spec.targets}
        if names := [name for name, columns in slices.items() if is_unlabelled[columns].any()]:
            logger.info('No validation frame has %s, so that gets a wide sigma.', ', '.join(names))
        is_unlabelled[np.r_[tuple(slices.values())]] = False
    if is_unlabelled.any():
        raise InputError(
            f'{directory}: no validation frame has a label for '
            f'{card.target_list.columns[is_unlabelled.argmax()]}, so its sigma cannot be '
            f'calibrated; add it to a validation shot, such as {next(iter(card.val_shots))}.'
        )
    return training, validation


def _run_network(
    module: ShapeGraph, frames: LabelledFrames, augment: bool = False
) -> NetworkOutputs:
    batches = []
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        for start in range(0, len(frames), _BATCH_SIZE):
            inputs = frames.select_rows(slice(start, start + _BATCH_SIZE)).to_tensors()
            if augment:
                inputs = module.model.data_preprocessor.apply_augmentation(*inputs)
            batches.append(module.forward_features(*inputs))
    return NetworkOutputs._make(map(torch.cat, zip(*batches, strict=True)))


def _build_provenance(checkpoint: LoadedCheckpoint) -> Provenance:
    """Also logs a warning unless the run is known to have finished."""
    record, completed_epochs = checkpoint.record, _read_completed_epochs(checkpoint)
    if completed_epochs is None:
        logger.warning(
            '%s: is from epoch %d of %d, with no %s beside it; training may have been interrupted.',
            checkpoint.path,
            record.completed_epochs,
            record.epochs,
            LAST_CHECKPOINT,
        )
    elif completed_epochs < record.epochs:
        logger.warning(
            '%s: training was interrupted, or is still running, after epoch %d of %d; '
            'resume it and export again for the lowest error.',
            checkpoint.path,
            completed_epochs,
            record.epochs,
        )
    return Provenance.from_checkpoint(
        checkpoint.path, record.model_name, completed_epochs, record.epochs
    )


def _read_completed_epochs(checkpoint: LoadedCheckpoint) -> int | None:
    """Of the whole run, whose best checkpoint may be from any epoch. None if it is unknown."""
    record = checkpoint.record
    if record.completed_epochs >= record.epochs:
        return record.completed_epochs
    last_path = find_last_checkpoint(checkpoint.path.parent)
    if last_path is None:
        return None
    with suppress(InputError):  # A damaged last checkpoint does not prevent the export.
        last = read_record(read_checkpoint(last_path), last_path)
        if (last.card, last.model, last.epochs) == (record.card, record.model, record.epochs):
            return last.completed_epochs
    return None
