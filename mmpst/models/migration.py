"""The migration of version 1 checkpoints, and of the configs that trained them."""

import ast
from collections.abc import MutableMapping
from typing import Any

import msgspec

# The path of a dict in the model config, its version 1 key, and the current key.
_RENAMED_CONFIG_KEYS = (
    (('head',), 'doubt', 'loss_uncertainty'),
    (('data_preprocessor',), 'spoil', 'fault_injection'),
    (('data_preprocessor', 'fault_injection'), 'share', 'fraction'),
    (('data_preprocessor', 'augment'), 'blur_chance', 'blur_prob'),
    (('data_preprocessor', 'augment'), 'spot_chance', 'spot_prob'),
)
# The parameter order is unchanged, so the optimiser state, which is indexed by it, stays valid.
_RENAMED_STATE_KEYS = {
    'fleet.effect': 'fleet.film_weight',
    'fleet.traits': 'fleet.machine_embedding',
}


def migrate_config(cfg: Any) -> None:
    """Renames the version 1 keys in `cfg['model']`, in place. A current config is unchanged."""
    for path, old_key, new_key in _RENAMED_CONFIG_KEYS:
        section = _get_section(cfg, 'model', *path)
        if old_key in section:
            section[new_key] = _merge_override(section.get(new_key), section.pop(old_key))
    # MGDDistiller reads it from the teacher.
    _get_section(cfg, 'model', 'distiller').pop('teacher_channels', None)


def migrate_checkpoint(checkpoint: dict) -> None:
    """Converts a version 1 checkpoint to version 2, in place. Any other is unchanged."""
    meta = _get_section(checkpoint, 'meta')
    try:
        record = msgspec.json.decode(meta.get('mmpst', ''), type=dict)
    except TypeError, msgspec.DecodeError:
        return
    if record.get('format_version') != 1:
        return
    migrate_config(record)
    record.update(
        format_version=2,
        model_name=_get_section(record, 'model', 'backbone').get('type', ''),
        completed_epochs=meta.get('epoch', record.get('epochs')),
        simulate=_parse_simulate_settings(meta.get('cfg', '')),
    )
    meta['mmpst'] = msgspec.json.encode(record).decode()
    state_dict = _get_section(checkpoint, 'state_dict')
    for old_key, new_key in _RENAMED_STATE_KEYS.items():
        if old_key in state_dict:
            state_dict[new_key] = state_dict.pop(old_key)


def _get_section(config: Any, *path: str) -> MutableMapping:
    """The nested dict at `path`, or an empty one."""
    for key in path:
        config = config.get(key)
        if not isinstance(config, MutableMapping):
            return {}
    return config


def _merge_override(inherited: Any, override: Any) -> Any:
    """A version 1 config that inherits a current one has both keys, and its own takes priority."""
    if not isinstance(override, dict) or override.pop('_delete_', False):
        return override
    return {**inherited, **override} if isinstance(inherited, dict) else override


def _parse_simulate_settings(config_text: str) -> dict | None:
    """The `simulate` settings of a run with no `data_root`, without executing the stored config."""
    try:
        match [node for node in ast.parse(config_text).body if _assigns_train_dataloader(node)]:
            case [ast.Assign(value=value)]:
                dataset = _get_section(_evaluate_literal(value), 'dataset')
                return None if dataset.get('data_root') else dataset.get('simulate') or {}
    except SyntaxError, ValueError:
        pass
    return None


def _assigns_train_dataloader(node: ast.stmt) -> bool:
    return isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == 'train_dataloader'


def _evaluate_literal(node: ast.expr) -> Any:
    """`ast.literal_eval`, extended to the `dict(key=value)` calls that mmengine writes."""
    match node:
        case ast.Call(func=ast.Name(id='dict'), args=[], keywords=keywords):
            return {keyword.arg: _evaluate_literal(keyword.value) for keyword in keywords}
        case _:
            return ast.literal_eval(node)
