from pathlib import Path

import pytest

from mmpst import formats
from mmpst.errors import InputError
from mmpst.formats.table import FORMATS


@pytest.mark.parametrize('file_format', FORMATS, ids=lambda row: row.module_name)
def test_reader_defines_the_functions_of_its_row(file_format):
    expected = {
        'open_movie': file_format.has_movie,
        'holds_movie': file_format.has_optional_content,
    }
    reader = file_format.import_reader()
    assert [name for name in expected if expected[name] and not hasattr(reader, name)] == []


def test_readers_are_imported_on_demand(python):
    modules = set(python('-c', 'import sys, mmpst.formats; print(*sys.modules)').split())
    assert not modules & {'av', 'h5py', 'zarr', 'tifffile', 'eqmdsk', 'scipy', 'shapely', 'PIL'}


@pytest.mark.parametrize(
    ('name', 'content', 'has_movie', 'has_equilibria'),
    [
        ('a.MP4', '', True, False),
        ('a.mraw', '', True, False),
        ('a.cih', '', False, False),
        ('a.csv', '', False, True),
        ('notes.txt', '', False, False),
        ('DIIID_g145419.02100', '', False, True),
        ('g145419.02100.png', '', False, False),
        ('equilibrium.h5', '', False, True),
        ('a.json', '{"equilibrium": {"time": [1]}}', False, True),
        ('shot.json', '{"pixel_format": "Mono8"}', False, False),
        ('damaged.json', '{', True, True),
    ],
)
def test_scan_classifies_files(name, content, has_movie, has_equilibria, tmp_path):
    (path := tmp_path / name).write_text(content)
    assert (formats.holds_movie(path), formats.holds_equilibria(path)) == (
        has_movie,
        has_equilibria,
    )


def test_parse_shot_number():
    names = 'VEST_a039915.00319', 'g7.100_250', 'img7.100', 'g7.100.csv'
    assert [formats.parse_shot_number(Path(name)) for name in names] == [39915, 7, None, None]


def test_sources_of_different_formats_are_refused(tmp_path):
    paths = [tmp_path / 'g1.100', tmp_path / 'labels.csv']
    for path in paths:
        path.touch()
    with pytest.raises(InputError, match=r'labels.csv and .*g1.100: both hold'):
        formats.read_equilibria(paths)
