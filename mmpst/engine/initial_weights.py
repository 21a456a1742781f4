"""The weights that a run starts from: `init`, `load_from` and `init_cfg`."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from mmengine.hooks import Hook
from mmengine.runner import CheckpointLoader, Runner
from torch import Tensor, nn

from mmpst.engine.runner import unwrap_model
from mmpst.errors import InputError
from mmpst.files import PathLike
from mmpst.models import ShapeRegressor
from mmpst.models.boundary_head import name_boundary_rows
from mmpst.models.checkpoint import (
    drop_training_weights,
    find_best_checkpoint,
    read_checkpoint,
    read_record,
)
from mmpst.plasma.card import DataCard
from mmpst.plasma.targets import SHAPE_TARGETS, TargetList
from mmpst.shots.identity import upgrade_identities
from mmpst.weights import PRETRAINED_NAMES, WEIGHTS_DIRECTORY

INITIAL_ERROR_KEY = 'initial_error'
"""In the message hub: the validation error of initial weights that are for the same machine."""
logger = logging.getLogger(__name__)


def find_initial_checkpoint(source: PathLike) -> Path:
    """The file of `source`: shipped weights by name, a work directory or a checkpoint."""
    if not str(source).strip():
        raise InputError('`init` is empty; name shipped weights, a work directory or a checkpoint.')
    if source in PRETRAINED_NAMES:
        return WEIGHTS_DIRECTORY / f'{source}.pth'
    return find_best_checkpoint(source)


def read_optional_card(checkpoint: dict, source: PathLike) -> DataCard | None:
    """None for weights that mmpst did not train, such as ImageNet's."""
    if 'mmpst' not in checkpoint.get('meta', {}):
        return None
    record = read_record(checkpoint, source)
    return upgrade_identities(record.card, record.data_root)


def get_weights(checkpoint: dict, prefix: str | None = None) -> dict[str, Tensor]:
    """The tensors that mmengine would load, by their names in the module that loads them."""
    prefix = f'{prefix.removesuffix(".")}.' if prefix else ''
    return {
        key.removeprefix(prefix).removeprefix('module.'): value
        for key, value in checkpoint.get('state_dict', checkpoint).items()
        if isinstance(value, Tensor) and key.startswith(prefix)
    }


def select_matching_weights(weights: dict[str, Tensor], module: nn.Module) -> dict[str, Tensor]:
    """Those for which `module` has a tensor of the same name and shape."""
    shapes = {key: value.shape for key, value in module.state_dict().items()}
    return {key: value for key, value in weights.items() if value.shape == shapes.get(key)}


def check_weights_match(
    weights: dict[str, Tensor], module: nn.Module, source: PathLike, setting: str
) -> None:
    """Raises InputError where mmengine would load nothing, and only log a warning."""
    parameter_names = dict(module.named_parameters())
    if not parameter_names.keys() & select_matching_weights(weights, module):
        raise InputError(
            f'{source}: no tensor matches a parameter of {type(module).__name__} in name and '
            f"shape; correct {setting} (a whole model's backbone needs prefix='backbone')."
        )


def read_pretrained_cards(model: nn.Module) -> Iterator[DataCard]:
    """Checks each `init_cfg` of type Pretrained, and yields its checkpoint's card if it has one."""
    for name, module in model.named_modules(prefix='model'):
        init_cfg = getattr(module, 'init_cfg', None) or []
        for entry in [init_cfg] if isinstance(init_cfg, dict) else init_cfg:
            if entry.get('type') != 'Pretrained':
                continue
            if not (source := entry.get('checkpoint')):
                raise InputError(f'{name}.init_cfg names no checkpoint; add checkpoint=PATH.')
            checkpoint = CheckpointLoader.load_checkpoint(str(source), 'cpu')
            weights = get_weights(checkpoint, entry.get('prefix'))
            check_weights_match(weights, module, source, f'{name}.init_cfg')
            if card := read_optional_card(checkpoint, source):
                yield card


def _name_output_rows(targets: TargetList, has_uncertainty: bool) -> list[tuple[str, str]]:
    """The field of `HeadOutputs` and the target column of each row of the output layer."""
    rows = [('values', column) for column in targets.columns]
    if has_uncertainty:
        rows += [*(('log_errors', column) for column in targets.columns), ('fault_logit', '')]
    return rows


class InitialWeightsHook(Hook):
    """Loads the weights of `init`. DataCardHook then sets the ranges from the new data.

    Weights of another machine then span this one's ranges. Those of the same machine keep their
    predictions, which are the result to beat.
    """

    priority = 'HIGHEST'

    def __init__(self, source: PathLike) -> None:
        self._source = source
        checkpoint = read_checkpoint(find_initial_checkpoint(source))
        self._weights = drop_training_weights(get_weights(checkpoint))
        self.card = read_optional_card(checkpoint, source)

    def before_train(self, runner: Runner) -> None:
        model = unwrap_model(runner)
        state = drop_training_weights(model.state_dict())
        matching = select_matching_weights(self._weights, model)
        if not matching or any(key.startswith('backbone.') for key in state.keys() - matching):
            raise InputError(
                f'{self._source}: its weights are of another backbone; '
                'give the config that they were trained with.'
            )
        self._check_no_renamed_weights(state)
        matching |= self._adapt_output_layers(model)
        model.load_state_dict(matching, strict=False)
        logger.info('Loaded %d of %d tensors from %s.', len(matching), len(state), self._source)
        skipped = [key for key, _ in model.named_parameters() if key in state.keys() - matching]
        if self.card and not self.card.boundary_spec:  # Its boundary layer is new by design.
            skipped = [key for key in skipped if not key.startswith('head.boundary.')]
        if skipped:
            logger.warning(
                'These have no match in it and keep their initial values: %s.', ', '.join(skipped)
            )

    def is_same_machine(self, card: DataCard) -> bool:
        """Whether the weights are for the camera of `card`, and for plasmas of its size."""
        if self.card is None or self._source in PRETRAINED_NAMES:
            return False
        r, _, a, *_ = self.card.label_mean
        is_near = abs(card.label_mean[0] - r) < a and 0.5 < card.label_mean[2] / a < 2
        return is_near and self.card.reduction == card.reduction

    def _adapt_output_layers(self, model: ShapeRegressor) -> dict[str, Tensor]:
        """If the targets differ, keeps the output rows of the columns that both models have."""
        head, card = model.head, self.card
        if card is None or card.target_list == head.targets:
            return {}
        has_uncertainty = head.loss_uncertainty is not None
        source_targets = TargetList([*SHAPE_TARGETS, *card.extra_targets])
        adapted = self._adapt_rows(
            'head.out',
            head.out,
            _name_output_rows(source_targets, has_uncertainty),
            _name_output_rows(head.scaled_targets, has_uncertainty),
        )
        if head.boundary and (spec := card.boundary_spec):
            source_rows, rows = map(name_boundary_rows, (spec.gap_names, head.boundary.gap_names))
            adapted |= self._adapt_rows('head.boundary', head.boundary, source_rows, rows)
        return adapted

    def _adapt_rows(
        self, prefix: str, layer: nn.Module, source_rows: Sequence, rows: Sequence
    ) -> dict[str, Tensor]:
        """Copies the rows of `layer` by their names. A new row is zero."""
        source_indices, adapted = {row: index for index, row in enumerate(source_rows)}, {}
        for key, parameter in layer.named_parameters(prefix):
            source = self._weights.get(key)
            if source is not None and source.shape == (len(source_rows), *parameter.shape[1:]):
                adapted[key] = torch.zeros_like(parameter)
                for index, row in enumerate(rows):
                    if row in source_indices:
                        adapted[key][index] = source[source_indices[row]]
        return adapted

    def _check_no_renamed_weights(self, state: dict[str, Tensor]) -> None:
        missing = {value.shape: key for key, value in state.items() if key not in self._weights}
        for key, value in self._weights.items():
            if key not in state and value.shape in missing:
                raise InputError(
                    f'{self._source}: has {key}, but the model has {missing[value.shape]} of the '
                    'same shape instead; rename it, or use load_from to start without it.'
                )
