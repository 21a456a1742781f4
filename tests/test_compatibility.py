"""Each patch is necessary without mmpst, and sufficient with it."""

import pytest

MMENGINE_PROGRAM = """
import torch
from mmengine.model import revert_sync_batchnorm
from mmengine.optim import DefaultOptimWrapperConstructor

model = revert_sync_batchnorm(torch.nn.Sequential(torch.nn.Linear(2, 2)))
settings = dict(optimizer=dict(type='SGD', lr=0.5))
wrapper = DefaultOptimWrapperConstructor(settings, dict(bias_lr_mult=2))(model)
result = [group['lr'] for group in wrapper.optimizer.param_groups]
"""
MMDEPLOY_PROGRAM = """
import colorsys
from mmdeploy.core.rewriters.function_rewriter import FunctionRewriter
from mmdeploy.core.rewriters.rewriter_utils import collect_env
from mmdeploy.utils import IR, Backend

rewriter = FunctionRewriter()
rewriter.register_rewriter('colorsys.rgb_to_hsv')(lambda *rgb: 'rewritten')
rewriter.enter(env=collect_env(Backend.DEFAULT, IR.DEFAULT))
result = [colorsys.rgb_to_hsv(1, 0, 0)]
rewriter.exit()
result.append(colorsys.rgb_to_hsv(1, 0, 0))
"""
DRIVER = """
import sys
from mmpst import compatibility

def run_program():
    namespace = {}
    try:
        exec(sys.argv[2], namespace)
    except (AttributeError, NameError) as error:
        return type(error).__name__
    return namespace['result']

print('unpatched', run_program())
getattr(compatibility, sys.argv[1])()
print('patched', run_program())
"""


@pytest.mark.parametrize(
    ('patch', 'program', 'expected'),
    [
        ('patch_mmengine', MMENGINE_PROGRAM, '[0.5, 1.0]'),
        ('patch_mmdeploy', MMDEPLOY_PROGRAM, "['rewritten', (0.0, 1.0, 1)]"),
    ],
    ids=['mmengine', 'mmdeploy'],
)
def test_patch_is_necessary_and_sufficient(patch, program, expected, python):
    lines = python('-c', DRIVER, patch, program).splitlines()
    results = dict(
        line.split(' ', 1) for line in lines if line.startswith(('patched', 'unpatched'))
    )
    assert results['patched'] == expected
    assert results['unpatched'] != expected
