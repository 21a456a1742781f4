"""The frozen benchmark data. The published figures depend on every setting here."""

import hashlib
from pathlib import Path

from mmpst.camera.spec import Camera
from mmpst.datasets.synthetic import get_synthetic_data
from mmpst.files import compute_file_sha256
from mmpst.shots.data_directory import find_shot_directories
from mmpst.simulation.legacy.campaign import Campaign
from mmpst.simulation.legacy.machine import Machine, Vessel

# The default split gives 212 training, 24 validation and 35 test shots.
REFERENCE = Campaign(
    shots=271,
    frames=60,
    seed=2407,
    camera=Camera(480, 270, 'BayerGB8'),
    burst=3,
    fps=500.0,
    machine=Machine(Vessel(outline_variety=0)),
)
REFERENCE_SHA256 = 'edff06e3b85ac053495acd56907c28feaa4546eb7a0d1f8233cad0458b9b7d66'


def get_reference_data() -> Path:
    return get_synthetic_data(REFERENCE)


def compute_checksum(data: Path) -> str:
    """The SHA-256 of the hashes of every file of every shot."""
    files = (
        path
        for directory in find_shot_directories(data).values()
        for path in sorted(directory.iterdir())
    )
    return hashlib.sha256(''.join(map(compute_file_sha256, files)).encode()).hexdigest()
