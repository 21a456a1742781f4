from pathlib import Path

import pytest

from mmpst.errors import InputError
from mmpst.formats.efit_names import parse_shot, resolve_time_s
from mmpst.formats.geqdsk import parse_comment

FREEGS = 'FREEGS     19/03/2019        # 0  0ms'
CHEASE = 'FROM CHEASE,SI UNITS,COCOS=2, IP,B0>020050802'


def resolve(name, text, unit_s=None):
    comment = parse_comment(f'{text:48}   3 129 129\n'.encode())
    return parse_shot(Path(name), comment), resolve_time_s(Path(name), comment, unit_s)


@pytest.mark.parametrize(
    ('name', 'text', 'unit_s', 'expected'),
    [
        ('g186610.02400_mse', '  EFITD    03/16/2022    #186610  2400ms', None, (186610, 2.4)),
        ('g7.00000_500', '  EFITD    03/16/2022    #     7     0ms', None, (7, 0.0005)),
        ('g186610.-0050', '  EFITD    03/16/2022    #186610   -50ms', None, (186610, -0.05)),
        ('g035582.010000', '  EFITD    11/12/2019    # 35582 10000ms', None, (35582, 10)),
        ('kstar_EFIT01_35582_010000.esy.geqdsk', ' EFITD # 35582 10000', 1e-3, (35582, 10)),
        ('g012345.025080', '  MYFIT    01/01/2020    # 12345   250ms', None, (12345, 0.2508)),
        (
            'g1120815027.01075',
            '  EFITD    01/01/2020    #815027  1075ms',
            None,
            (1120815027, 1.075),
        ),
        ('g186610.10000', '  EFITD    03/16/2022    #18661010000ms', None, (186610, 10)),
        ('neqdsk', '  EFITD    09/07/90      # 66832 ,2384ms', None, (66832, 2.384)),
        ('run_3.geqdsk', '  EFITD    09/07/90      # 66832  2384ms', None, (66832, 2.384)),
        ('66832.geqdsk', '  EFITD    09/07/90      # 66832  2384ms', None, (66832, 2.384)),
        ('eq.txt', 'TCV (MEQ) #65402 t=1.0250 05-Jan-2021', None, (65402, 1.025)),
        ('EQDSK_65402t1.0000_COCOS17', CHEASE, None, (65402, 1)),
        ('g_p45272_t0.60000', 'EFIT++ 2021', None, (45272, 0.6)),
        ('g99971_474-48.9.eqdsk', 'JET', 1, (99971, 48.9)),
        ('jet.eqdsk', 'JPN 99971 time: 48.9 s', None, (99971, 48.9)),
        ('30421_250ms.geqdsk', FREEGS, None, (30421, 0.25)),
        ('30421-0p25s.geqdsk', FREEGS, None, (30421, 0.25)),
        ('g30421.250us', FREEGS, None, (30421, 0.00025)),
        ('g30421.0.25', FREEGS, 1, (30421, 0.25)),
        ('g030421.00250', FREEGS, None, (30421, 0.25)),
        ('t_0.2508.eqdsk', ' EFITD # 12345 250ms', None, (12345, 0.2508)),
        ('eq_0250.geqdsk', 'tMaker: 2024-03-01', 1e-3, (None, 0.25)),
    ],
)
def test_shot_and_time(name, text, unit_s, expected):
    assert resolve(name, text, unit_s) == expected


@pytest.mark.parametrize(
    ('name', 'text', 'cause'),
    [
        ('lsn.geqdsk', FREEGS, 'has a time; pass `time`'),
        ('30421_mse_129x129.geqdsk', '# 30421', 'has a time; pass `time`'),
        ('EQDSK_COCOS_02.OUT', CHEASE, 'or else pass `time`'),
        ('eq_a1.25.geqdsk', FREEGS, 'pass `time`'),
        ('30421_t250.geqdsk', FREEGS, 'if 250 is the time'),
        ('jet.eqdsk', '#99971 t=48.900', 'if 48.900 is the time'),
        ('30421_t0.25.geqdsk', '# 30421 300ms', 'disagree on the time'),
        ('30421_t0.25.geqdsk', '# 30422 250ms', 'says shot 30422, but its name says 30421'),
    ],
)
def test_absent_ambiguous_or_contradicted_identity_is_refused(name, text, cause):
    with pytest.raises(InputError, match=cause):
        resolve(name, text)
