"""The machine's geometry: lens and pose, walls, ray tracing, limbs and camera calibration."""
