"""The cause of each quality, as a clause for an operator."""

from mmpst.realtime.checks import Quality

QUALITY_CAUSES = {
    Quality.GOOD: 'the values may be used',
    Quality.NO_PLASMA: 'the image is dark or uniform',
    Quality.SATURATED: 'too many pixels are at or above full scale; check exposure and bit depth',
    Quality.FROZEN: 'the image or its frame number is a repeat; check the grabber',
    Quality.UNFAMILIAR: 'the image or its exposure is unlike the training frames',
    Quality.OUT_OF_RANGE: 'the shape is outside the range of the training labels',
    Quality.TOO_UNCERTAIN: 'the sigmas exceed their limit',
    Quality.CAMERA_MOVED: 'the walls are displaced; re-aim the camera, or run mmpst finetune',
    Quality.LATE: 'the record missed its deadline, or the frame is stamped in the future',
    Quality.IDLE: 'the camera is connected and sends no frames',
    Quality.NO_CAMERA: "the camera or its grabber has failed; see the service's messages",
    Quality.STOPPED: 'the service was stopped',
    Quality.STALE: 'no fresh record arrives; check the service and the address',
    Quality.REPLAY: 'a good frame of a replayed movie, not a live plasma',
}
