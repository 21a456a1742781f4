import copy
import re
import struct
import subprocess
import zlib
from contextlib import ExitStack

import msgspec
import numpy as np
import pytest

from mmpst.errors import InputError
from mmpst.plasma.boundary_targets import BoundarySpec
from mmpst.plasma.gaps import Gap
from mmpst.plasma.targets import SHAPE_TARGETS
from mmpst.realtime import BoundaryRecord, Quality, Record, Shape
from mmpst.realtime.boundary_layout import BoundaryLayout
from mmpst.realtime.bundle import Bundle
from mmpst.realtime.graph import OutputLayout
from mmpst.realtime.protocol.publisher import Publisher
from mmpst.realtime.serve.sinks import Sinks

C_PRINTER = r"""
#include <stdio.h>
#include "mmpst_record.h"
#define FIELD(name) printf(#name " %d ", (int)offsetof(mmpst_boundary_record, name));
int main(int argument_count, char **arguments) {
    static mmpst_boundary_reader reader;
    mmpst_boundary_record memory, *record = &reader.record;
    if (!fread(&memory, sizeof memory, 1, stdin)) return 1;
    mmpst_read_boundary(&reader, &memory, 0);
    FIELDS
    printf("\n%d %g %g %g %g\n", record->topology == MMPST_LOWER, record->x_lower[MMPST_Z],
           record->boundary[63][MMPST_R], record->boundary_sigma[63], record->gap_sigmas[4]);
    for (int n = 1; n < argument_count; n++) printf("%d ", mmpst_find_gap(record, arguments[n]));
}
"""


@pytest.fixture(scope='module')
def model(derived_boundary_bundle):
    return Bundle(derived_boundary_bundle)


def build_output(model, topology_index):
    """Each element equals its index, except for the topology."""
    output = np.arange(model.layout.size, dtype=np.float32)
    output[134:138] = np.eye(4)[topology_index]
    return output


def publish_output(model, output, quality=Quality.GOOD):
    """Returns the shape, and its 128-byte and boundary records in the order of writing."""
    records = []
    publisher = Publisher(model, [records.append], boundary_writers=[records.append])
    publisher.begin_shot(10)
    shape = Shape.from_output(output, model.layout, quality, model.boundary_layout)
    publisher.publish_prediction(shape, 13, 1000, 1500, 500_000)
    return shape, *records


def test_boundary_record_layout(model):
    _, short_data, data = publish_output(model, build_output(model, 1))
    assert (len(short_data), len(data)) == (128, 1448)
    assert len(data) <= 1500 - 40 - 8  # The headers of IPv6 and UDP.
    assert data[:124] == b'MPSB' + short_data[4:124]
    assert struct.unpack('<2H264f260sI', data[124:]) == (
        *(1, 5, 138, 139, 0, 0, 286, 287, 0, 0),
        *(*range(142, 147), *[0] * 27, *range(290, 295), *[0] * 27),
        *(*range(6, 134), *range(154, 282, 2)),
        b'inner,outer,top,bottom,strike'.ljust(260, b'\0'),
        zlib.crc32(data[:1444]),
    )


def test_c_struct_matches_manual_and_python(model, compile_c, checkout):
    manual = (checkout / 'docs/control_system.md').read_text()
    section = manual.partition('## The boundary record')[2].partition('\n## ')[0]
    rows = re.findall(r'^\| (\d+) \|[^|]+\| `(\w+)` \|', section, re.MULTILINE)
    assert len(rows) == 13
    program = compile_c(C_PRINTER.replace('FIELDS', ''.join(f'FIELD({n})' for _, n in rows)))
    *_, data = publish_output(model, build_output(model, 1))
    command = [program, 'inner', 'top', 'strike', 'to', 'strikes', '', 'inner,outer']
    output = subprocess.run(command, input=data, capture_output=True, check=True).stdout
    offsets, values, gap_indices = map(str.split, output.decode().splitlines())
    assert offsets == [word for offset, name in rows for word in (name, offset)]
    assert list(map(float, values)) == [1, 139, 132, 280, 294]
    assert list(map(int, gap_indices)) == [0, 2, 4, -1, -1, -1, -1]


@pytest.mark.parametrize('topology_index', range(4))
def test_boundary_record_matches_shape(topology_index, model):
    shape, short_data, data = publish_output(model, build_output(model, topology_index))
    record, header_size = BoundaryRecord.unpack(data), len(Record._fields)
    assert BoundaryRecord._fields[:header_size] == Record._fields
    assert record[:header_size] == Record.unpack(short_data)
    assert (record.quality, record.frame_number) == ('good', 13)
    for name in BoundaryRecord._fields[header_size:]:
        np.testing.assert_equal(getattr(record, name), getattr(shape, name))
    assert Record.unpack(data) is BoundaryRecord.unpack(short_data) is None


@pytest.mark.parametrize('index', [0, 7, 135, 140, 146, 200])
@pytest.mark.parametrize('value', [np.nan, np.inf])
def test_boundary_record_is_always_finite(index, value, model):
    output = build_output(model, 1)
    output[index] = value
    *_, data = publish_output(model, output, Quality.TOO_UNCERTAIN)
    assert BoundaryRecord.unpack(data).quality == 'too_uncertain'
    assert np.isfinite(np.frombuffer(data[64:112] + data[128:1184], '<f4')).all()


@pytest.mark.parametrize(
    ('gap_count', 'name_length', 'is_valid'),
    [(0, 0, True), (32, 7, True), (33, 2, False), (5, 51, True), (9, 28, False)],
)
def test_gap_limits(gap_count, name_length, is_valid, model):
    """Five names of 51 characters take 259 with their commas, and nine of 28 take 260."""
    names = [f'{index:0{name_length}}' for index in range(gap_count)]
    spec = BoundarySpec(None, tuple(Gap(name, (2, 0), (1, 0)) for name in names))
    statistics = dict.fromkeys(('label_min', 'label_max', 'label_mean'), (1.0,) * (142 + gap_count))
    model = copy.copy(model)
    model.card = msgspec.structs.replace(
        model.card, targets=(*SHAPE_TARGETS, *spec.targets), wall=None, gaps=spec.gaps, **statistics
    )
    model.layout = OutputLayout(model.card.target_list)
    model.boundary_layout = BoundaryLayout.from_card(model.card)
    if is_valid:
        *_, data = publish_output(model, build_output(model, 0))
        expected = {name: 142 + index for index, name in enumerate(names)}
        assert BoundaryRecord.unpack(data).gaps == expected
    else:
        with pytest.raises(InputError, match='holds 32 and 259'):
            publish_output(model, build_output(model, 0))


def test_both_records_share_one_file_at_different_offsets(model, tmp_path):
    _, short_data, data = publish_output(model, build_output(model, 1))
    path = tmp_path / 'memory'
    for _ in range(2):  # A restart finds the earlier records.
        with ExitStack() as resources:
            urls = [f'file://{path}?offset=8'], [f'file://{path}?offset=136']
            sinks = Sinks(*urls, resources)
            sinks.writers[0](short_data)
            sinks.boundary_writers[0](data)
    assert path.read_bytes() == bytes(8) + short_data + data
    with ExitStack() as resources, pytest.raises(InputError, match='other data'):
        Sinks([f'file://{path}?offset=136'], [], resources)
    with ExitStack() as resources, pytest.raises(InputError, match='other data'):
        Sinks([], [f'file://{path}?offset=8'], resources)
