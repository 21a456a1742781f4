"""bf16 autocast, and few parameter groups for a fused optimiser."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from mmengine.optim import DefaultOptimWrapperConstructor, OptimWrapper
from torch import nn

from mmpst.errors import InputError
from mmpst.models import ShapeHead
from mmpst.registry import OPTIM_WRAPPER_CONSTRUCTORS, OPTIM_WRAPPERS

# Checkpoints index the optimiser's state by the order of the groups.
_ROLES = ('weight', 'hidden_weight', 'vector', 'uncertainty')


@functools.cache
def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware has it. Emulated bf16 is slower than fp32."""
    if device.type == 'cuda':
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return device.type == 'cpu' and any(map(capabilities.get, ('avx512_bf16', 'amx_bf16')))


@OPTIM_WRAPPERS.register_module()
class BFloat16OptimWrapper(OptimWrapper):
    """Runs the forward pass in bf16 where the device has it. AmpOptimWrapper refuses the CPU."""

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        device = next(model.parameters()).device
        with (
            super().optim_context(model),
            torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device)),
        ):
            yield


@OPTIM_WRAPPER_CONSTRUCTORS.register_module()
class FewGroupsConstructor(DefaultOptimWrapperConstructor):
    """mmengine's constructor, with parameters of equal settings merged into one group.

    A group for each parameter would cost a kernel call each in every step. `paramwise_cfg` takes
    mmengine's keys, such as `custom_keys`. Vectors (biases and norms) have no weight decay unless
    one of those keys sets it. Two more keys multiply the resulting learning rate:

    - `uncertainty_lr_mult`, for the loss's learned uncertainties;
    - `orthogonal_lr_mult`, for the hidden layers' weights, which `MuonAdamW` then orthogonalises.
    """

    def add_params(self, params: list[dict], module: nn.Module, *_: object) -> None:
        if not isinstance(self.base_lr, int | float):
            raise InputError(f'optim_wrapper.optimizer.lr is {self.base_lr!r}; give a number.')
        overrides = self._get_mmengine_overrides(module)
        groups: dict[tuple[int, str], dict] = {}
        for parameter, role in self._assign_roles(module).items():
            options = self._get_options(role, overrides[parameter])
            key = (_ROLES.index(role), repr(sorted(options.items())))
            groups.setdefault(key, {'params': [], **options})['params'].append(parameter)
        params += [groups[key] for key in sorted(groups)]

    def _get_mmengine_overrides(self, module: nn.Module) -> dict[nn.Parameter, dict]:
        # `add_params` is recursive, so the base class needs a separate instance.
        optimizer_cfg = dict(optimizer=self.optimizer_cfg)
        groups: list[dict] = []
        DefaultOptimWrapperConstructor(optimizer_cfg, self.paramwise_cfg).add_params(groups, module)
        return {group.pop('params')[0]: group for group in groups}

    def _assign_roles(self, module: nn.Module) -> dict[nn.Parameter, str]:
        heads = [child for child in module.modules() if isinstance(child, ShapeHead)]
        outputs = {parameter for head in heads for parameter in head.get_output_parameters()}
        uncertainties = {getattr(head.loss_module, 'uncertainty', None) for head in heads}
        uses_muon = bool(self.paramwise_cfg.get('orthogonal_lr_mult'))
        roles = {}
        for name, parameter in module.named_parameters():
            if not parameter.requires_grad:
                continue
            if parameter in uncertainties:
                roles[parameter] = 'uncertainty'
            elif parameter.ndim < 2:
                roles[parameter] = 'vector'
            elif uses_muon and name.endswith('.weight') and parameter not in outputs:
                roles[parameter] = 'hidden_weight'
            else:
                roles[parameter] = 'weight'
        return roles

    def _get_options(self, role: str, overrides: dict) -> dict:
        options = {'lr': self.base_lr, **overrides}
        if role in ('vector', 'uncertainty'):
            options.setdefault('weight_decay', 0.0)
        if role == 'uncertainty':
            options['lr'] *= self.paramwise_cfg.get('uncertainty_lr_mult', 1)
        if role == 'hidden_weight':
            options['lr'] *= self.paramwise_cfg['orthogonal_lr_mult']
            options.setdefault('orthogonal', True)
        return options
