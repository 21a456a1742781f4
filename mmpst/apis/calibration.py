"""The calibration's public names. It lives in `mmpst.shots`, so that training can call it."""

from mmpst.shots.calibration import CalibrationError, calibrate_camera

__all__ = ['CalibrationError', 'calibrate_camera']
