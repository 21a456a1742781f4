"""Scores of predictions, figures, and the HTML report.

`Study` and `write_page` are imported on first use: they need matplotlib and jinja2, which the
metrics and the video do not.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mmpst.report.page import write_page
    from mmpst.report.study import Study

_MODULES = {'Study': 'mmpst.report.study', 'write_page': 'mmpst.report.page'}
__all__ = ['Study', 'write_page']


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f'module {__name__!r} has no attribute {name!r}')
    return getattr(importlib.import_module(_MODULES[name]), name)
