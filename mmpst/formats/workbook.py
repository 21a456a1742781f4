"""The sheets of an Excel workbook, read one row at a time."""

import zipfile
from collections.abc import Sequence
from functools import partial
from io import BytesIO
from itertools import islice
from pathlib import Path
from typing import Any

from mmpst.errors import InputError, require_extra
from mmpst.files import read_bytes
from mmpst.formats.cell_table import MAX_HEADER_LINE, CellTable, Rows, find_header
from mmpst.formats.columns import MAX_COLUMNS, Table, check_table_size
from mmpst.formats.label_options import LabelOptions

with require_extra('formats', 'an Excel workbook'):
    import openpyxl

_MAX_UNPACKED_BYTES, _MAX_ROW_BYTES = 2**26, 2**20


def open_sheets(
    path: Path, required: Sequence[str], optional: Sequence[str], options: LabelOptions
) -> list[Table]:
    """A table for each visible sheet. A formula has the value that was saved with it."""
    content = BytesIO(read_bytes(path))
    _check_size(path, zipfile.ZipFile(content))
    workbook = openpyxl.load_workbook(content, read_only=True, data_only=True, keep_links=False)
    tables: list[Table] = []
    for sheet in workbook.worksheets:
        if sheet.sheet_state != 'visible' and sheet.title != options.table:
            continue
        sheet.reset_dimensions()  # Some programs store a wrong size, which would cut off rows.
        source = f'{path}, sheet {sheet.title!r}'
        first_rows = [cells for _, cells in islice(_iterate_rows(source, sheet), MAX_HEADER_LINE)]
        match = find_header(source, first_rows, required, optional, options)
        open_rows = partial(_iterate_rows, source, sheet, len(match.header.titles))
        tables.append(CellTable(match, open_rows, '.', sheet.title))
    return tables


def _check_size(path: Path, archive: zipfile.ZipFile) -> None:
    """openpyxl holds a whole row in memory, at a hundred times the size of its XML."""
    if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED_BYTES:
        raise InputError(f'{path}: unpacks to over {_MAX_UNPACKED_BYTES >> 20} MB; save it as CSV.')
    for name in archive.namelist():
        is_sheet = name.startswith('xl/worksheets/') and name.endswith('.xml')
        if is_sheet and max(map(len, archive.read(name).split(b'row'))) > _MAX_ROW_BYTES:
            raise InputError(f'{path}: has a row of over {_MAX_ROW_BYTES >> 20} MB; correct it.')


def _iterate_rows(source: str, sheet: Any, column_count: int | None = None) -> Rows:
    """Cells to the right of `column_count` are notes."""
    rows = sheet.iter_rows(max_col=column_count or MAX_COLUMNS, values_only=True)
    for line_number, values in enumerate(rows, 1):
        check_table_size(source, line_number, column_count or 0)
        cells = ['' if value is None else str(value) for value in values]
        while cells and not cells[-1]:
            cells.pop()
        yield line_number, cells
