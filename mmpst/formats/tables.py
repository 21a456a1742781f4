"""The tables in a file of any format that labs keep them in."""

from collections.abc import Sequence
from pathlib import Path

from mmpst.errors import InputError, wrap_read_errors
from mmpst.formats.columns import Table
from mmpst.formats.csv_table import open_csv_table
from mmpst.formats.label_options import LabelOptions

ARRAY_SUFFIXES = ('.mat', '.h5', '.hdf5', '.nc', '.nc4', '.cdf')
WORKBOOK_SUFFIXES = ('.xlsx', '.xlsm')
UNSUPPORTED_SUFFIXES = ('.xls', '.xlsb', '.ods')
CSV_SUFFIXES = ('.csv', '.tsv')
TEXT_SUFFIXES = ('.txt', '.dat')
"""A file with such a suffix is a table only if it is no g-file."""
TABLE_SUFFIXES = (*ARRAY_SUFFIXES, *WORKBOOK_SUFFIXES, *UNSUPPORTED_SUFFIXES, *CSV_SUFFIXES)


def open_tables(
    path: Path, required: Sequence[str], optional: Sequence[str], options: LabelOptions
) -> list[Table]:
    """The sheets or groups that name the most `required` columns; at least one.

    `options.table` selects one, if the file has it. Columns may be missing: see `check_columns`.
    """
    suffix = path.suffix.lower()
    if suffix in UNSUPPORTED_SUFFIXES:
        raise InputError(f'{path}: {suffix} files are not read; save it as .xlsx or CSV.')
    with wrap_read_errors(path):
        if suffix in WORKBOOK_SUFFIXES:
            from mmpst.formats.workbook import open_sheets

            tables = open_sheets(path, required, optional, options)
        elif suffix in ARRAY_SUFFIXES:
            from mmpst.formats.array_table import open_groups

            tables = open_groups(path, required, optional, options)
        else:
            return [open_csv_table(path, required, optional, options)]
    if not tables:
        raise InputError(f'{path}: has no visible sheet; name one as `table`.')
    if selected := [t for t in tables if options.table and t.name == options.table.strip('/')]:
        return selected
    counts = [table.header.count_names(required) for table in tables]
    return [table for table, count in zip(tables, counts, strict=True) if count == max(counts)]
