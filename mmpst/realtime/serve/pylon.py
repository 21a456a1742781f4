"""A Basler camera, through pypylon."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mmpst.camera.spec import Camera
from mmpst.errors import InputError, require_extra, summarize_exception
from mmpst.realtime.serve.messages import logger
from mmpst.realtime.serve.source import DisconnectedError, Frame, Source

with require_extra('pylon', 'a Basler camera'):
    from pypylon import genicam, pylon

_EMULATOR_SERIAL_PREFIX = '0815-'
_POLL_TIMEOUT_MS = 5
_INVALID_BLOCK_ID = 2**64 - 1
_MAX_GIGE_BLOCK_ID = 65535
_FAILURE_LOG_INTERVAL_S = 10


@contextlib.contextmanager
def _wrap_pylon_errors() -> Iterator[None]:
    try:
        yield
    except genicam.GenericException as error:
        raise DisconnectedError(summarize_exception(error)) from None


class BlockIdUnwrapper:
    """Converts pylon's block IDs into frame numbers that do not wrap.

    On GigE, the IDs run from 1 to 65535 unless they are extended, and 0 means none.
    """

    def __init__(self, is_gige: bool) -> None:
        self._is_gige, self._number, self._offset = is_gige, 0, 0

    def get_frame_number(self, block_id: int, skipped_count: int) -> int:
        if block_id == _INVALID_BLOCK_ID or (self._is_gige and not block_id):
            self._number += 1 + skipped_count
            return self._number
        last_id = self._number - self._offset
        if self._is_gige and last_id - block_id > _MAX_GIGE_BLOCK_ID // 2:
            self._offset += _MAX_GIGE_BLOCK_ID
        self._number = self._offset + block_id
        return self._number


class PylonSource(Source):
    """It keeps the camera's settings, or loads those of a .pfs file at each connection."""

    def __init__(self, serial: str, settings: Path | None = None) -> None:
        if not serial:
            raise InputError('pylon://: names no camera; add its serial number.')
        if settings and not settings.is_file():
            raise InputError(f'{settings}: no such file; save one from the pylon Viewer.')
        self._serial, self._settings = serial, settings
        self.device: Any = None
        self._failure: str | None = None
        self._failure_count = self._logged_failure_count = 0
        self._next_failure_log_s = 0.0

    def connect(self) -> None:
        device_info = pylon.DeviceInfo()
        device_info.SetSerialNumber(self._serial)
        if self._serial.startswith(_EMULATOR_SERIAL_PREFIX):  # Prevents a network scan.
            device_info.SetDeviceClass('BaslerCamEmu')
        with _wrap_pylon_errors():
            device = pylon.InstantCamera(
                pylon.TlFactory.GetInstance().CreateFirstDevice(device_info)
            )
            self.device = device
            # pylon's standard configuration would switch the trigger off.
            device.RegisterConfiguration(
                None, pylon.RegistrationMode_ReplaceAll, pylon.Cleanup_None
            )
            device.Open()
            self._load_settings()
            device.AcquisitionMode.Value = 'Continuous'
            self._check_image_settings()
            self._read_camera_settings()
            self._unwrapper, self._is_failing = BlockIdUnwrapper(device.IsGigE()), False
            device.StartGrabbing(pylon.GrabStrategy_LatestImageOnly)
        self._last_poll_ns = time.perf_counter_ns()

    def _load_settings(self) -> None:
        try:
            if self._settings:
                pylon.FeaturePersistence.Load(str(self._settings), self.device.GetNodeMap(), True)
        except genicam.GenericException as error:
            raise InputError(
                f'{self._settings}: {summarize_exception(error)}; '
                'save it from this camera in the pylon Viewer.'
            ) from None

    def _read_setting(self, *names: str, default: Any = None) -> Any:
        """The value of the first readable node: older cameras use other names."""
        nodes = (getattr(self.device, name) for name in names)
        return next((node.Value for node in nodes if node.IsReadable()), default)

    def _check_image_settings(self) -> None:
        """These change the image, and neither a movie nor a bundle states them."""
        if (mode := self._read_setting('GainAuto', default='Off')) != 'Off':
            raise InputError(
                f'pylon://{self._serial}: GainAuto is {mode}, so its brightness is unknown; '
                'set it to Off, with the gain of the training movies.'
            )
        for name in ('ReverseX', 'ReverseY'):
            if self._read_setting(name) and not self._is_in_settings_file(name):
                raise InputError(
                    f'pylon://{self._serial}: {name} is on, which mirrors the image; switch it '
                    'off, or if the training movies were recorded so, save the settings in the '
                    'pylon Viewer and pass them as `camera_settings`.'
                )

    def _is_in_settings_file(self, name: str) -> bool:
        return self._settings is not None and name.encode() in self._settings.read_bytes().split()

    def _is_triggered_per_frame(self) -> bool:
        selector = self._read_setting('TriggerSelector')
        if selector is None or not self.device.TriggerSelector.TrySetValue('FrameStart'):
            return False
        is_triggered = self._read_setting('TriggerMode') == 'On'
        self.device.TriggerSelector.Value = selector
        return is_triggered

    def _read_camera_settings(self) -> None:
        pixel_format = self._read_setting('PixelFormat').replace('RGB8Packed', 'RGB8')
        offset = self._read_setting('OffsetX', default=0), self._read_setting('OffsetY', default=0)
        horizontal_binning, vertical_binning = (
            self._read_setting(f'Binning{axis}', default=1) for axis in ('Horizontal', 'Vertical')
        )
        if horizontal_binning != vertical_binning:
            raise InputError(
                f'pylon://{self._serial}: its binning is '
                f'{horizontal_binning}x{vertical_binning}; set the same binning on both axes.'
            )
        self.camera = Camera(
            self._read_setting('Width'),
            self._read_setting('Height'),
            pixel_format,
            offset,
            vertical_binning,
        )
        self._shape, self._dtype = self.camera.frame_shape, self.camera.format.dtype
        rate_names = (
            'BslResultingAcquisitionFrameRate',
            'ResultingFrameRate',
            'ResultingFrameRateAbs',
        )
        self.period_s = 1 / self._read_setting(*rate_names, default=float('inf'))
        if self._is_triggered_per_frame():  # The rate above is then only the camera's maximum.
            self.period_s = 0.0
        self._exposure_ms = self._read_setting('ExposureTime', 'ExposureTimeAbs') / 1000
        self._exposure_varies = (
            self._read_setting('ExposureAuto', default='Off') != 'Off'
            or self._read_setting('ExposureMode', default='Timed') != 'Timed'
            or self._read_setting('SequencerMode', default='Off') != 'Off'
            or self._read_setting('SequenceEnable', default=False)  # The sequencer of a GigE ace.
        )
        if self._exposure_varies and not (
            self.device.ChunkModeActive.TrySetValue(True)
            and self.device.ChunkSelector.TrySetValue('ExposureTime')
            and self.device.ChunkEnable.TrySetValue(True)
        ):
            raise InputError(
                f'pylon://{self._serial}: its exposure is variable, and it cannot send it with '
                'each frame; set a fixed ExposureTime.'
            )

    def poll_frame(self) -> Frame | None:
        with _wrap_pylon_errors():
            if self.device.IsCameraDeviceRemoved() or not self.device.IsGrabbing():
                raise DisconnectedError('it was unplugged')
            # A queued frame may have arrived at any time since the last poll.
            capture_ns = self._last_poll_ns
            result = self.device.RetrieveResult(0, pylon.TimeoutHandling_Return)
            was_empty = not result.IsValid()
            if was_empty:
                result = self.device.RetrieveResult(_POLL_TIMEOUT_MS, pylon.TimeoutHandling_Return)
            self._last_poll_ns = time.perf_counter_ns()
            if not result.IsValid():
                return None
            missed_count = result.NumberOfSkippedImages
            number = self._unwrapper.get_frame_number(result.BlockID, missed_count)
            self._is_failing = not result.GrabSucceeded()
            if self._is_failing:
                self._failure_count += 1
                self._failure = ' '.join(result.ErrorDescription.split()).rstrip('.')
                result.Release()
                return None
            if result.PaddingX:
                raise DisconnectedError('it pads its rows; choose a width that needs no padding')
            self._result = result
            pixels = np.ndarray(self._shape, self._dtype, result.GetImageMemoryView())
            exposure_varies = self._exposure_varies
            exposure_ms = (
                result.ChunkExposureTime.Value / 1000 if exposure_varies else self._exposure_ms
            )
        capture_ns = self._last_poll_ns if was_empty else capture_ns
        return Frame(pixels, number, capture_ns, exposure_ms, missed_count)

    def release_frame(self) -> None:
        self._result.Release()

    def find_fault(self) -> str | None:
        if time.monotonic() >= self._next_failure_log_s:
            self._log_failures()
        return 'its last frame failed' if self._is_failing else None

    def _log_failures(self) -> None:
        if self._failure_count > self._logged_failure_count:
            self._logged_failure_count = self._failure_count
            self._next_failure_log_s = time.monotonic() + _FAILURE_LOG_INTERVAL_S
            message = 'pylon://%s: %d frames have failed in this run. The last error: %s.'
            logger.warning(message, self._serial, self._failure_count, self._failure)

    def disconnect(self) -> None:
        self._log_failures()
        if self.device is not None:
            with contextlib.suppress(genicam.GenericException):
                self.device.DestroyDevice()
        self.device = None
