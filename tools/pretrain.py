"""Rebuild the files in mmpst/weights, in about two hours on one core."""

import logging
from pathlib import Path

from mmpst.deploy.pretraining import PretrainingJob

if __name__ == '__main__':
    logging.basicConfig(format='%(message)s')
    logging.getLogger('mmpst').setLevel(logging.INFO)
    PretrainingJob(Path('work_dirs/pretrain')).build_all()
