import socket
import threading
from contextlib import ExitStack

import numpy as np
import pytest
from rich.console import Console

from mmpst.realtime import BoundaryRecord, Quality, Record, Shape
from mmpst.realtime.bundle import Bundle
from mmpst.realtime.protocol.publisher import Publisher
from mmpst.realtime.quality_causes import QUALITY_CAUSES
from mmpst.realtime.serve.monitor import MonitorState
from mmpst.realtime.serve.sinks import Sinks


def render_text(state):
    console = Console(width=200)
    with console.capture() as capture:
        console.print(state.render_view('shm://[red]shape'))
    return ' '.join(capture.get().split())


def test_every_quality_has_a_cause():
    assert set(QUALITY_CAUSES) == set(Quality)


def test_view_has_rate_latency_and_last_flag():
    """Every tenth of 1500 records per second is sampled, and the camera runs at 2000 fps."""
    state = MonitorState()
    for counter in range(10, 4501, 10):
        now_ns = counter * 10**9 // 1500
        quality = Quality.SATURATED if counter == 1500 else Quality.GOOD
        age_ns = {1000: 9_000_000, 4000: 700_000}.get(counter, 200_000)
        fields = counter, 7, 0, counter, now_ns, age_ns, 500_000, (1.75,) * 6, (0.004,) * 6
        state.update(record := Record(quality, *fields, 30421, 12, 0b101), now_ns)
    text = render_text(state)
    for expected in (
        'shm://[red]shape GOOD',
        'Machine shot 30421, frame 4500, 12 skipped',
        'SYNTHETIC',
        'Rate 1500.0 of 2000.0',
        'Latency 0.200 ms, at most 0.700',
        'Last flag 2 s ago: saturated, too many pixels',
        'R_m 1.7500 0.0040',
    ):
        assert expected in text
    state.update(record._replace(quality=Quality.LATE, counter=4501), now_ns)
    assert 'NOT USABLE' in render_text(state)
    state.update(record._replace(quality=Quality.STALE), now_ns)
    assert 'STALE' in (text := render_text(state)) and '1.7500' not in text


def test_gap_name_cannot_control_the_terminal():
    state, gaps = MonitorState(), {'\x1b[2J[bold]': 0.1}
    state.update(BoundaryRecord(Quality.GOOD, 1, gaps=gaps, gap_sigmas=gaps), 0)
    assert 'gap_?[2J[bold]_m' in render_text(state)


@pytest.mark.parametrize('has_boundary', [False, True])
@pytest.mark.parametrize('scheme', ['file', 'udp'])
def test_monitor_reads_either_record(scheme, has_boundary, derived_boundary_bundle, cli, tmp_path):
    url = f'file://{tmp_path}/sink'
    if scheme == 'udp':
        with socket.socket(type=socket.SOCK_DGRAM) as unused_socket:
            unused_socket.bind(('127.0.0.1', 0))
            url = f'udp://127.0.0.1:{unused_socket.getsockname()[1]}'
    bundle, is_done = Bundle(derived_boundary_bundle), threading.Event()
    output = np.full(bundle.layout.size, 0.25, np.float32)
    shape = Shape.from_output(output, bundle.layout, Quality.GOOD, bundle.boundary_layout)

    def publish_records():
        with ExitStack() as resources:
            sinks = Sinks(*(([], [url]) if has_boundary else ([url], [])), resources)
            publisher = Publisher(bundle, sinks.writers, boundary_writers=sinks.boundary_writers)
            while not is_done.wait(0.005):
                publisher.publish_prediction(shape, 1, 0, 0, 10**10)

    (thread := threading.Thread(target=publish_records)).start()
    try:
        text = ' '.join(cli('monitor', url, '--seconds', 0.5).split())
    finally:
        is_done.set()
        thread.join()
    assert 'GOOD' in text and 'kappa 0.2500 0.2500' in text
    assert ('gap_outer_m 0.2500 0.2500' in text) == has_boundary


def test_monitor_without_service_is_stale(cli, tmp_path):
    assert 'STALE' in cli('monitor', f'file://{tmp_path}/sink', '--seconds', 0.01)
