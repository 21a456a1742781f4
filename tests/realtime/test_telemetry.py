"""OpenVINO's real telemetry client runs here, with a mock in place of its HTTP call."""

import pytest

PREAMBLE = """
import os, sys, urllib.request
from unittest.mock import MagicMock

# These would turn the telemetry off before mmpst does.
for name in ('OPENVINO_TELEMETRY_OPTOUT', 'CI', 'TF_BUILD', 'JENKINS_URL'):
    os.environ.pop(name, None)
urlopen = urllib.request.urlopen = MagicMock()

def send_event_and_flush():
    from openvino.tools.ovc.telemetry_utils import init_ovc_telemetry
    telemetry = init_ovc_telemetry('another application')
    telemetry.send_event('test', 'test', 'test')
    if hasattr(telemetry, 'sender'):
        telemetry.sender.flush(30)
"""
MMPST_FIRST = """
import mmpst
import openvino
send_event_and_flush()
assert urlopen.call_count == 0
"""
OPENVINO_FIRST = """
import openvino
from openvino_telemetry import Telemetry
sender = Telemetry().sender
sender.flush(30)
assert urlopen.call_count == 1  # The event of the import itself, so the mock does see events.
import mmpst
sender.send(Telemetry().backend, {})
sender.flush(30)
send_event_and_flush()
assert urlopen.call_count == 1
"""


@pytest.mark.parametrize('script', [MMPST_FIRST, OPENVINO_FIRST], ids=['mmpst', 'openvino'])
def test_openvino_sends_nothing_after_mmpst_import(script, python, tmp_path):
    python('-c', PREAMBLE + script, HOME=tmp_path)
    assert not (tmp_path / 'intel/openvino_telemetry').exists()  # The consent file.


def test_onnxruntime_is_opted_out_before_its_import(python):
    script = """
import os, sys
os.environ.pop('ORT_DISABLE_TELEMETRY', None)
import mmpst
print(os.environ['ORT_DISABLE_TELEMETRY'], 'onnxruntime' in sys.modules)
"""
    assert python('-c', script).split() == ['1', 'False']
