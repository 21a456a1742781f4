"""The hook that fits a model to its data, and stores the data card in every checkpoint."""

import logging
import math
from pathlib import Path
from typing import Any

import msgspec
import torch
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmpst.datasets.ccd import CCDDataset, compute_identities
from mmpst.engine.config import get_config_name
from mmpst.engine.initial_weights import (
    INITIAL_ERROR_KEY,
    InitialWeightsHook,
    check_weights_match,
    get_weights,
    read_pretrained_cards,
)
from mmpst.engine.resuming import make_resume_error
from mmpst.engine.runner import is_iteration_based, unwrap_model
from mmpst.engine.work_directory import check_split_file, save_split
from mmpst.errors import InputError, summarize_exception
from mmpst.models import ShapeRegressor
from mmpst.models.augmentation import RandomCameraChange
from mmpst.models.checkpoint import FORMAT_VERSION, TRAINING_ONLY, TrainingRecord, read_record
from mmpst.plasma.card import DataCard
from mmpst.realtime.motion.flows import compute_flows
from mmpst.registry import HOOKS
from mmpst.shots.data_directory import read_shots
from mmpst.shots.identity import get_seen_identities, matches_identity, upgrade_identities

_SHOT_FIELDS = ('train_shots', 'val_shots')
# Version 1 stored none of these, so a resumed run does not compare them.
_PROVENANCE_FIELDS = ('inherited_shots', 'simulator_version', 'as_stored')
logger = logging.getLogger(__name__)


@HOOKS.register_module()
class DataCardHook(Hook):
    """Fits the model to its training shots, and stores their card in every checkpoint.

    The card also lists the shots that the initial weights and the teacher have seen.
    """

    priority = 'VERY_HIGH'

    def __init__(self) -> None:
        self._loaded_record: TrainingRecord | None = None
        self._pretrained_cards: list[DataCard] = []

    def before_run(self, runner: Runner) -> None:
        # `train` builds the optimiser before this call, and applies `init_cfg` after it.
        if not isinstance(runner.optim_wrapper, dict | None):
            self._pretrained_cards = list(read_pretrained_cards(unwrap_model(runner)))

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        model, source = unwrap_model(runner), runner.cfg.get('load_from') or runner.work_dir
        check_weights_match(get_weights(checkpoint), model, source, 'load_from')
        if 'mmpst' in checkpoint.get('meta', {}):
            self._loaded_record = read_record(checkpoint, source)
            if self._loaded_record.card.target_list == model.head.targets:
                model.fit(self._loaded_record.card)

    def before_train(self, runner: Runner) -> None:
        dataset, model = runner.train_dataloader.dataset, unwrap_model(runner)
        card = self._build_card(runner)
        if runner.iter and self._loaded_record:
            _check_same_run(runner, card, self._loaded_record)
        else:
            check_split_file(Path(runner.work_dir), dataset.data_root, dataset.split)
        if runner.val_loop is not None:
            runner.val_dataloader.dataset.check_compatible(card)
            runner.val_dataloader.dataset.set_frame_period(card.frame_period_s)
        if model.distiller:
            model.distiller.check_compatible(card)
        if card.has_time_blocks:
            logger.warning(
                'With under three shots, validation uses blocks of time from the training shots. '
                'Expect larger errors on another shot than those reported here.'
            )
        model.fit(card)
        machine, augment = getattr(dataset, 'machine', None), model.data_preprocessor.augment
        if machine and isinstance(augment, RandomCameraChange):
            flows = compute_flows(card.reduction, card.reduction.size, machine)
            augment.set_rotation_flows(torch.from_numpy(flows[:3]))
        for hook in runner.hooks:
            if isinstance(hook, InitialWeightsHook) and hook.card and hook.is_same_machine(card):
                model.head.keep_predictions(hook.card, card)
                runner.message_hub.update_info(INITIAL_ERROR_KEY, math.inf)
        _check_forward_pass(model, runner.cfg.filename or 'the config')
        model_cfg = _drop_training_settings(runner.cfg.get('model', {}))
        self._record = TrainingRecord(
            FORMAT_VERSION,
            card,
            msgspec.json.decode(msgspec.json.encode(model_cfg, enc_hook=str)),
            str(dataset.data_root.resolve()),
            runner.max_epochs,
            model_name=get_config_name(runner.cfg),
            simulate=dataset.simulate,
            machine=machine,
        )

    def _build_card(self, runner: Runner) -> DataCard:
        dataset: CCDDataset = runner.train_dataloader.dataset
        if not hasattr(dataset, 'card'):
            raise InputError(
                f'train_dataloader.dataset is a {type(dataset).__name__}, which has no data card; '
                'use CCDDataset or a subclass.'
            )
        card = dataset.card
        inherited_shots: list[str] = []
        if runner.val_loop is not None:
            val_dataset = runner.val_dataloader.dataset
            val_shots = compute_identities(val_dataset.shots)
            if val_dataset.data_root.samefile(dataset.data_root):
                card = msgspec.structs.replace(card, val_shots=val_shots)
            else:  # Export looks for `val_shots` in the training data's directory.
                inherited_shots += val_shots.values()
        for source_card in self._get_source_cards(runner):
            inherited_shots += get_seen_identities(
                upgrade_identities(source_card, dataset.data_root)
            )
        if runner.iter and self._loaded_record:
            inherited_shots += self._loaded_record.card.inherited_shots
        return msgspec.structs.replace(card, inherited_shots=tuple(dict.fromkeys(inherited_shots)))

    def _get_source_cards(self, runner: Runner) -> list[DataCard]:
        """The cards of the other models that influence this one's weights."""
        cards = list(self._pretrained_cards)
        for hook in runner.hooks:
            if isinstance(hook, InitialWeightsHook) and hook.card:
                cards.append(hook.card)
        if self._loaded_record and not runner.iter:
            record = self._loaded_record
            cards.append(upgrade_identities(record.card, record.data_root))
        if distiller := unwrap_model(runner).distiller:
            cards.append(distiller.teacher_card)
        return cards

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        meta = checkpoint['meta']
        # mmengine counts an iteration-based run as one epoch, and never completes it.
        is_finished = meta['iter'] >= runner.max_iters
        self._record.completed_epochs = runner.max_epochs if is_finished else meta['epoch']
        meta['mmpst'] = msgspec.json.encode(self._record).decode()
        # Not earlier: the file of a run that saved nothing would block the next run.
        save_split(Path(runner.work_dir), runner.train_dataloader.dataset.split)


def _check_same_run(runner: Runner, card: DataCard, stored: TrainingRecord) -> None:
    work_dir = runner.cfg.get('work_dir', runner.work_dir)
    if runner.max_epochs != stored.epochs:
        raise make_resume_error(work_dir, 'the number of epochs', runner.max_epochs, stored.epochs)
    for field in _SHOT_FIELDS:
        actual, expected = getattr(card, field), getattr(stored.card, field)
        if not expected:  # Version 1 stored no validation shots if the config named `shots`.
            continue
        if len(actual) != len(expected):
            setting = f"the number of the data's {field}"
            raise make_resume_error(work_dir, setting, len(actual), len(expected))
        shots = read_shots(runner.train_dataloader.dataset.data_root, list(actual))
        for shot, (stored_name, identity) in zip(shots, expected.items(), strict=True):
            if not matches_identity(shot, identity):
                setting = f"by its frames, one of the data's {field}"
                raise make_resume_error(work_dir, setting, shot.name, f'the earlier {stored_name}')
    for field, expected in msgspec.structs.asdict(stored.card).items():
        if field not in (*_SHOT_FIELDS, *_PROVENANCE_FIELDS) and getattr(card, field) != expected:
            raise make_resume_error(work_dir, f"the data's {field}", getattr(card, field), expected)
    if not is_iteration_based(runner):
        # It changes with the number of processes, and the stored schedule counts batches.
        batch_count, expected = len(runner.train_dataloader), runner.iter // max(runner.epoch, 1)
        if runner.iter // batch_count != runner.epoch:
            raise make_resume_error(work_dir, 'the batch count of an epoch', batch_count, expected)


def _drop_training_settings(value: Any) -> Any:
    if isinstance(value, dict):
        dropped = ('_scope_', 'init_cfg', TRAINING_ONLY)
        return {k: _drop_training_settings(v) for k, v in value.items() if k not in dropped}
    if isinstance(value, list | tuple):
        return [_drop_training_settings(item) for item in value]
    return value


@torch.no_grad()
def _check_forward_pass(model: ShapeRegressor, config_path: str) -> None:
    shape, device = model.card.reduction.input_shape, model.data_preprocessor.device
    try:
        image, map_side = (
            torch.zeros(1, *shape, device=device),
            getattr(model.head, 'map_side', None),
        )
        if map_side not in (None, size := model.eval().extract_feat(image).shape[-1]):
            raise InputError(
                f"{config_path}: the head's map_side is {map_side}, but the backbone's last map "
                f'is {size}x{size}; set map_side={size}.'
            )
        model(image, torch.ones(1, 1, device=device))
    except (RuntimeError, AssertionError) as error:
        raise InputError(
            f'{config_path}: backbone, head and inputs of {shape} do not fit together '
            f"({summarize_exception(error)}); check in_channels of both, the backbone's img_size "
            "and the head's map_side."
        ) from error
