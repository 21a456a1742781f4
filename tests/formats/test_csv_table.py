import numpy as np
import pytest

from mmpst.errors import InputError
from mmpst.formats.csv_table import read_table, write_table


@pytest.mark.parametrize(
    'text',
    [
        'time_s,R_m\n0.5,1.75\n1,\n',
        '\ufefftime_s,R_m\r\n0.5,1.75\r\n1,NaN',
        'time_s;R_m\n0,5;1,75\n1;#N/A\n',
        'TIME_S\tr_M\n0.5\t1.75\n1\n',
        'Shot 5; run 2\n\n"time_s","note","R_m",,\n"0,5","a, b","1,75",,\n,,,,\n\n1,,,,\n',
        'R (m), Time [s]\n1.75, 5e-1\n, 1\n',
        'sep=;\ntime_s;R_m\n0,5;1,75\n1;\n',
        'time_ms,R [cm]\n500,175\n1000,\n',
        't;R\n\u00b5s;[mm]\n5e5;1750\n1e6;\n',
    ],
)
def test_read_table_accepts_spreadsheet_dialects(text, tmp_path):
    (tmp_path / 't.csv').write_bytes(text.encode())
    table = read_table(tmp_path / 't.csv', ['time_s', 'R_m'], ['Ip_A'])
    expected = [[0.5, 1], [1.75, np.nan], [np.nan, np.nan]]
    np.testing.assert_allclose(list(table.values()), expected)


@pytest.mark.parametrize('cell', ['-1,295,378.6', '-1.295.378,6', '-1\xa0295\xa0378,6'])
def test_unambiguous_thousands_separators(cell, tmp_path):
    (tmp_path / 't.csv').write_text(f'n;Ip_A\n1;{cell}\n', encoding='utf-8')
    assert read_table(tmp_path / 't.csv', ['n', 'Ip_A'])['Ip_A'].tolist() == [-1295378.6]


@pytest.mark.parametrize(
    ('text', 'cause'),
    [
        ('time_s,R\n0,175\n', "states no unit of 'R'"),
        ('time_s,R_m\n1,"2,000"\n', 'thousands or decimals'),
        ('time_s;R_m\n1;2.000\n', 'thousands or decimals'),
        ('time_s,R_m,R_cm\n', 'two columns'),
        ('', 'no column time_s, R_m'),
        ('time_s,R_m\n0,5,1,75\n', 'line 2: has more cells'),
        ('time_s,R_m\n0.5,wide\n', "line 2: 'wide' is not a number"),
        ('time_s,R_m\n0.5,"1,750"\n', 'decimal mark ambiguous'),
        ('time_s,R_m,r_m\n', 'two columns named R_m'),
    ],
)
def test_ambiguous_or_malformed_table_is_refused(text, cause, tmp_path):
    (tmp_path / 't.csv').write_text(text)
    with pytest.raises(InputError, match=f't.csv.*{cause}'):
        read_table(tmp_path / 't.csv', ['time_s', 'R_m'])


def test_title_line_does_not_hide_optional_column(tmp_path):
    (tmp_path / 't.csv').write_text('Campaign 4\nshot,time_s\n7,0.5\n')
    assert read_table(tmp_path / 't.csv', ['time_s'], texts=['shot'])['shot'].tolist() == ['7']


def test_failed_write_keeps_existing_file(tmp_path):
    write_table(tmp_path / 't.csv', ['x'], [[1]])
    with pytest.raises(ZeroDivisionError):
        write_table(tmp_path / 't.csv', ['x'], ([1 / x] for x in (2, 0)))
    assert [path.read_text() for path in tmp_path.iterdir()] == ['x\n1\n']


@pytest.mark.parametrize(
    ('content', 'cause'),
    [
        ('time (\N{MICRO SIGN}s)\n5\n'.encode('cp1252'), 'Windows-1252'),
        ('time (\N{GREEK SMALL LETTER MU}s)\n5\n'.encode('gbk'), 'GBK'),
        ('time (us)\n5\n'.encode('utf-16'), 'UTF-16'),
        (b'time (?s)\n5\n', 'no column time_s'),
        ('time (\N{REPLACEMENT CHARACTER}s)\n5\n'.encode(), 'no column time_s'),
    ],
)
def test_undecodable_microseconds_are_not_read_as_seconds(content, cause, tmp_path):
    (tmp_path / 't.csv').write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_table(tmp_path / 't.csv', ['time_s'])


@pytest.mark.parametrize(
    ('titles', 'name', 'expected'),
    [
        ('exposure (usec)', 'exposure_ms', 0.25),
        ('Exposure time [microseconds]', 'exposure_ms', 0.25),
        ('exposure (\N{MICRO SIGN}sec)', 'exposure_ms', 0.25),
        ('ipmhd [kA]', 'Ip_A', 2.5e5),
        ('ipmhd [kA],ipmeas [kA]', 'Ip_A', 2.5e5),
        ('Ip (amps),ipmhd [kA]', 'Ip_A', 250),
        ('R (centimetres)', 'R_m', 2.5),
    ],
)
def test_column_aliases(titles, name, expected, tmp_path, caplog):
    (tmp_path / 't.csv').write_text(f'time_s,{titles}\n1,250\n', encoding='utf-8')
    assert read_table(tmp_path / 't.csv', ['time_s'], [name])[name] == pytest.approx([expected])
    assert not caplog.records


@pytest.mark.parametrize(
    ('title', 'is_reported'),
    [
        ('exposure (ticks)', True),
        ('exposre_ms', True),
        ('shutter_us', True),
        ('ipmhd', True),
        ('Ip [a.u.]', True),
        ('Strom (kA)', True),
        ('frame', False),
        ('li', False),
    ],
)
def test_similar_column_is_reported_as_unused(title, is_reported, tmp_path, caplog):
    (tmp_path / 't.csv').write_text(f'time_s,{title}\n1,250\n')
    table = read_table(tmp_path / 't.csv', ['time_s'], ['exposure_ms', 'Ip_A'])
    assert np.isnan([table['exposure_ms'], table['Ip_A']]).all()
    assert (f'{title!r} is unused' in caplog.text) == is_reported
