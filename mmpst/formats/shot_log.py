"""A lab's shot log: a table with one row for each shot."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mmpst.errors import InputError, wrap_read_errors
from mmpst.formats.label_options import LabelOptions
from mmpst.formats.tables import open_tables


def read_shot_log(path: Path, names: Sequence[str], options: LabelOptions) -> dict[str, np.ndarray]:
    """The column `shot` as text, and the numeric columns `names`, of which one is required.

    A log may have a sheet for each campaign, so all sheets with these columns are joined.
    """
    tables = open_tables(path, ['shot'], names, options)
    usable = [table for table in tables if table.header.count_names(names)]
    if not (usable and usable[0].header.has_name('shot')):
        header = (usable or tables)[0].header
        try:
            header.check_columns(['shot'] if usable else ['shot', *names])
        except InputError as error:
            raise InputError(f'{error} Any one of {", ".join(names)} is enough.') from None
    with wrap_read_errors(path):
        parts = [table.read_columns(names, ['shot'])[0] for table in usable]
    return {name: np.concatenate([part[name] for part in parts]) for name in ('shot', *names)}
