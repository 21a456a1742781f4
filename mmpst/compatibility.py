"""Patches that mmengine 0.11 and mmdeploy 1.3 need on Python 3.14.

tests/test_compatibility.py fails when a release of either library makes its patch unnecessary.
"""

import importlib.util
import sys


def patch_mmengine() -> None:
    """`mmcv_full_available` calls `pkgutil.find_loader`, which Python 3.14 removed."""
    from mmengine.model import utils
    from mmengine.optim.optimizer import default_constructor
    from mmengine.utils import dl_utils

    # Each of these modules holds its own reference to the function.
    for module in (dl_utils, dl_utils.misc, utils, default_constructor):
        module.mmcv_full_available = _has_mmcv_extension  # type: ignore[attr-defined]


def _has_mmcv_extension() -> bool:
    return importlib.util.find_spec('mmcv._ext') is not None


def patch_mmdeploy() -> None:
    """Its rewriters run `exec('import x')`, then `eval('x.y')`, which PEP 667 gives other locals.

    Shadowing `exec` in the two modules binds the import in their globals, where `eval` finds it.
    """
    from mmdeploy.core.rewriters import function_rewriter, rewriter_utils

    for module in (function_rewriter, rewriter_utils):
        module.exec = _exec_with_global_imports


def _exec_with_global_imports(statement: str) -> None:
    caller = sys._getframe(1)
    is_import = statement.startswith('import ')
    exec(statement, caller.f_globals, None if is_import else caller.f_locals)
