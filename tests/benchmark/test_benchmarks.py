import json

import pytest

from mmpst.benchmark.baselines import OFF_THE_SHELF
from mmpst.benchmark.interfaces import measure_cost
from mmpst.benchmark.latency import measure_latency
from mmpst.benchmark.service import measure_service
from mmpst.benchmark.throughput import measure_throughput
from mmpst.benchmark.timing import measure_interleaved
from mmpst.deploy.export import export_bundle
from mmpst.parallel import get_allowed_cores
from mmpst.weights import DEMO_BUNDLE

RUN_ON_CONTROL_PC = """
import sys
from mmpst.cli import main
assert main(sys.argv[1:]) == 0
assert not {'mmengine', 'tabulate', 'mmpst.simulation'} & set(sys.modules)
"""


@pytest.fixture(scope='module')
def full_hd_bundle(checkout, tmp_path_factory):
    released, directory = (
        checkout / 'tests/data/released/ba873a0',
        tmp_path_factory.mktemp('bundle'),
    )
    export_bundle(released / 'run', directory, 'fp32', '1920x1080:BayerGB8', released / 'shots')
    return directory


def test_backends_reports_every_combination_without_openmmlab(python, tmp_path):
    path = tmp_path / 'results.json'
    python('-c', RUN_ON_CONTROL_PC, 'benchmark', 'backends', DEMO_BUNDLE, '--json', path)
    report = json.loads(path.read_text())
    assert len({*report['ran'], *report['failed']}) == 9
    assert report['ran']['openvino fp32']['worst_cm'] < 0.01


def test_latency_compares_a_1080p_bundle_with_the_baselines(full_hd_bundle, run_cli_expect_error):
    message = run_cli_expect_error('benchmark', 'latency', '--bundle', DEMO_BUNDLE)
    assert 'camera 1920x1080:BayerGB8' in message
    assert '--turns is 0' in run_cli_expect_error('benchmark', 'latency', '--turns', 0)
    report = measure_latency([full_hd_bundle], round_count=1).cameras['1920x1080:BayerGB8']
    assert (len(report.pipelines), len(report.stages)) == (4, 4)
    (name,) = (name for name in report.pipelines if str(full_hd_bundle) in name)
    expected = report.pipelines[OFF_THE_SHELF].p50_ms / report.pipelines[name].p50_ms
    assert report.speedups[name] == pytest.approx(expected)


def test_throughput_divides_reduce_time_by_the_bytes_read(full_hd_bundle):
    report = measure_throughput(full_hd_bundle, frame_count=20, round_count=1)
    assert len(report.frames_per_s) == 2
    byte_counts = {
        '1920x1080:Mono16': 1920 * 1080 * 2,
        '1920x1080:RGB8': 1920 * 1080 * 3,
        '640x448:Mono8': 640 * 448,
        '1920x1080:BayerGB8, crop (640, 300, 640, 480)': 640 * 480,
    }
    reference = report.reduce_ms['1920x1080:BayerGB8'] / (1920 * 1080)
    for name, byte_count in byte_counts.items():
        expected = report.reduce_ms[name] / byte_count / reference
        assert report.cost_per_byte[name] == pytest.approx(expected)


def test_interleaved_timing_uses_one_core_and_restores_the_affinity():
    allowed_cores, used_cores = get_allowed_cores(), set()
    measure_interleaved({'probe': lambda _: used_cores.update(get_allowed_cores())}, [None], 1)
    assert used_cores == set(allowed_cores[-1:])
    assert get_allowed_cores() == allowed_cores


def test_service_benchmark_receives_every_frame_of_every_shot():
    report = measure_service(DEMO_BUNDLE, fps=10, seconds=0.5, shots=2)
    assert (report.frame_count, report.received_count) == (10, 10)


def test_cost_includes_peak_memory(tmp_path):
    code = "import time; buffer = b'x' * 200 * 2**20; time.sleep(0.5)"
    assert measure_cost(['-c', code], tmp_path).private_mb == pytest.approx(200, abs=20)
