"""Running a trained model, with no training stack."""

from mmpst.realtime.checks import Quality
from mmpst.realtime.estimator import ShapeEstimator
from mmpst.realtime.predict import ShotPredictor
from mmpst.realtime.protocol.boundary_record import BoundaryRecord
from mmpst.realtime.protocol.frame_ring import FrameRing
from mmpst.realtime.protocol.reader import BoundaryRecordReader, RecordReader
from mmpst.realtime.protocol.record import Record
from mmpst.realtime.shape import Shape

__all__ = [
    'BoundaryRecord',
    'BoundaryRecordReader',
    'FrameRing',
    'Quality',
    'Record',
    'RecordReader',
    'Shape',
    'ShapeEstimator',
    'ShotPredictor',
]
