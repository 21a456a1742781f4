"""A tokamak plasma's shape from one camera frame."""

from mmpst.telemetry import disable_telemetry

__version__ = '0.2.0'

# Before any module of this package imports OpenVINO or ONNX Runtime.
disable_telemetry()
