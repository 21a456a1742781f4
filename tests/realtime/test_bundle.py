import hashlib
import json
import os
import subprocess
import sys

import msgspec
import pytest

from mmpst import __version__
from mmpst.errors import InputError
from mmpst.outputs import check_output
from mmpst.realtime.bundle import BUNDLE_DIRECTORY, Bundle, write_bundle_files
from mmpst.realtime.manifest import Provenance, decode_manifest

OPEN_SCRIPT = 'import sys; from mmpst.realtime import ShapeEstimator; ShapeEstimator(sys.argv[1])'
SHAPE_NAMES = ['R', 'Z', 'a', 'kappa', 'delta_u', 'delta_l']


def read_envelope(bundle):
    return json.loads((bundle / 'bundle.json').read_text())


@pytest.mark.parametrize(
    ('name', 'corrupt', 'message'),
    [
        ('model.onnx', lambda data: data[:-1], 'model.onnx: is truncated or edited'),
        ('reference.npz', lambda data: data[:999] + b'?' + data[1000:], 'npz: is truncated or'),
        ('bundle.json', lambda data: data[:500], 'bundle.json: .*truncated'),
        ('bundle.json', lambda data: data.replace(b'tic": true', b'tic": false'), 'edited'),
        ('bundle.json', lambda data: data.replace(b'version": 1', b'version": 2'), 'thresholds'),
        ('bundle.json', lambda data: b'{"format_version": 3}', 'format 3.*upgrade'),
    ],
)
def test_corrupted_bundle_is_rejected(name, corrupt, message, writable_bundle):
    path = writable_bundle / name
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(InputError, match=message):
        Bundle(writable_bundle)


def test_bom_and_crlf_keep_bundle_id(small_bundle, writable_bundle):
    path = writable_bundle / 'bundle.json'
    path.write_bytes(b'\xef\xbb\xbf' + path.read_bytes().replace(b'\n', b'\r\n'))
    assert Bundle(writable_bundle).id == Bundle(small_bundle).id


def test_version_1_manifest_is_migrated_in_memory(writable_bundle):
    envelope = read_envelope(writable_bundle)
    stored = envelope['manifest']
    bundle = Bundle(writable_bundle)
    manifest = bundle.manifest
    assert envelope['format_version'] == 1 and read_envelope(writable_bundle) == envelope
    assert bundle.id == 'd7f335b61e2177b9'
    assert manifest.provenance is None
    assert manifest.rejected_precisions == stored['left_out'] != {}
    assert manifest.thresholds.max_saturated_fraction == stored['limits']['max_saturated']
    assert list(manifest.thresholds.sigma_limits) == stored['limits']['wide_sigma']
    names = [*SHAPE_NAMES, *(f'{name}_sigma' for name in SHAPE_NAMES), 'in_distribution_score']
    assert [(output.index, output.name) for output in manifest.outputs] == list(enumerate(names))


def test_version_2_manifest_names_outputs(extra_target_bundle):
    envelope = read_envelope(extra_target_bundle)
    outputs = {output.pop('name'): output for output in envelope['manifest']['outputs']}
    assert envelope['format_version'] == 2
    assert outputs['Z'] == dict(unit='m', index=1, size=1)
    assert outputs['axis'] == dict(unit='m', index=7, size=2)
    assert outputs['li_sigma'] == dict(unit='', index=15, size=1)
    assert outputs['in_distribution_score'] == dict(unit='', index=18, size=1)


def test_manifest_with_inconsistent_outputs_is_rejected(extra_target_bundle):
    fields = read_envelope(extra_target_bundle)['manifest']
    fields['outputs'][0]['index'] = 1
    with pytest.raises(msgspec.ValidationError, match='outputs do not match'):
        decode_manifest(json.dumps(fields).encode(), 2)


def test_provenance_round_trip_has_no_path(small_bundle, tmp_path):
    checkpoint = small_bundle.parent / 'run/best.pth'
    source = Bundle(small_bundle)
    provenance = Provenance.from_checkpoint(checkpoint, 'pst_nano', 3, 16)
    manifest = msgspec.structs.replace(source.manifest, provenance=provenance)
    graphs = [source.get_graph(precision) for precision in manifest.precisions]
    write_bundle_files(tmp_path, manifest, graphs, source.load_reference())
    assert Bundle(tmp_path).manifest.provenance == provenance
    assert provenance.checkpoint_sha256 == hashlib.sha256(checkpoint.read_bytes()).hexdigest()
    assert provenance.mmpst_version == __version__
    assert '/' not in json.dumps(read_envelope(tmp_path)['manifest']['provenance'])


def test_bundle_with_foreign_file_is_not_replaceable(writable_bundle):
    (writable_bundle / 'model_fp16-0123-4567.engine').touch()
    check_output(writable_bundle, BUNDLE_DIRECTORY)
    (writable_bundle / 'notes.txt').touch()
    with pytest.raises(InputError, match=r'notes\.txt'):
        check_output(writable_bundle, BUNDLE_DIRECTORY)


def test_concurrent_processes_open_bundle_without_writing_to_it(writable_bundle, tmp_path):
    files_before = sorted(writable_bundle.iterdir())
    writable_bundle.chmod(0o555)
    environment = os.environ | dict(MMPST_CACHE=str(tmp_path / 'empty_cache'))
    command = [sys.executable, '-c', OPEN_SCRIPT, writable_bundle]
    processes = [subprocess.Popen(command, env=environment) for _ in range(2)]
    assert [process.wait(120) for process in processes] == [0, 0]
    assert sorted(writable_bundle.iterdir()) == files_before
