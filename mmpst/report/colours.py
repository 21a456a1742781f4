"""The colours of the page, the figures and the video. Each has one meaning."""

PREDICTION, LABEL, WALL, GAP = '#0b6bcb', '#111111', '#777777', '#12805c'
FLAGGED, SILENT_ERROR, NO_PLASMA = '#e08a00', '#d0112b', '#b8bcc2'
# Camera frames are dark.
PREDICTION_ON_FRAME, LABEL_ON_FRAME = '#3cb4ff', '#ffffff'
