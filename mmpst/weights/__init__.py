"""The shipped weights and the demo's bundle. All are trained on synthetic data."""

from pathlib import Path

WEIGHTS_DIRECTORY = Path(__file__).parent
PRETRAINED_NAMES = ('pst_nano', 'pst_tiny')
DEMO_BUNDLE = WEIGHTS_DIRECTORY / 'demo'
