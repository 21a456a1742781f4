"""Turns off the telemetry of the inference libraries, for this process and its children.

Both have it on by default. No consent file is changed, so other programs keep the user's choice.
"""

import os
import sys
from contextlib import suppress


def disable_telemetry() -> None:
    """Imports neither library. If one is already imported, it stops all that can be stopped."""
    _disable_openvino_telemetry()
    _disable_onnxruntime_telemetry()


def _disable_openvino_telemetry() -> None:
    """`import openvino` posts one event from a thread, which is dropped only if still queued."""
    os.environ['OPENVINO_TELEMETRY_OPTOUT'] = '1'  # Read before each event.
    # If this package cannot be imported, OpenVINO uses a stub. Its older releases ignore the above.
    package = sys.modules.setdefault('openvino_telemetry', None)  # type: ignore[arg-type]
    if package is not None:
        with suppress(RuntimeError):  # The singleton is not initialised, so nothing is queued.
            package.Telemetry().force_shutdown(timeout=0)


def _disable_onnxruntime_telemetry() -> None:
    """Only the variable prevents the native uploader and its initialisation event."""
    os.environ['ORT_DISABLE_TELEMETRY'] = '1'  # Read when the library initialises.
    if package := sys.modules.get('onnxruntime'):
        package.disable_telemetry_events()
