import numpy as np
import pytest

from mmpst.formats.fortran import parse_numbers


@pytest.mark.parametrize(
    ('field_format', 'separator'),
    [
        ('16.9E', ''),
        ('16.7e', ''),
        ('16.5f', ''),
        ('15.8E', ''),
        ('.9e', ''),
        ('g', ' '),
        ('', ', '),
    ],
)
@pytest.mark.parametrize('fields_per_line', [5, 3])
def test_parse_numbers_equals_float(field_format, separator, fields_per_line):
    rng = np.random.default_rng(0)
    max_exponent = 7 if field_format.endswith('f') else 30
    values = rng.normal(size=501) * 10.0 ** rng.integers(-30, max_exponent, 501)
    fields = [format(value, field_format) for value in values]
    starts = range(0, len(fields), fields_per_line)
    text = '\r\n'.join(separator.join(fields[i : i + fields_per_line]) for i in starts)
    assert parse_numbers(text.encode()).tolist() == list(map(float, fields))


def test_three_digit_exponents_and_non_finite_fields():
    text = b'1.500000000e+0012.000000000e-001-0.250-100 0.5D+01-Infinity NaN****************-1.5'
    np.testing.assert_equal(parse_numbers(text), [15, 0.2, -2.5e-101, 5, *[np.nan] * 3, -1.5])


def test_damaged_field_is_named():
    with pytest.raises(ValueError, match=r"'x456789E\+01' is not a number"):
        parse_numbers(b' 0.12x456789E+01')
