import shutil

import msgspec
import numpy as np
import pytest

from mmpst.plasma.boundary_targets import BoundarySpec
from mmpst.plasma.gaps import Gap
from mmpst.plasma.targets import Target
from mmpst.realtime import ShotPredictor
from mmpst.realtime.bundle import Bundle
from tests.derived_bundle import write_derived_bundle


@pytest.fixture
def writable_bundle(small_bundle, tmp_path):
    return shutil.copytree(small_bundle, tmp_path / 'bundle')


@pytest.fixture(scope='session')
def derived_boundary_bundle(small_bundle, small_shot, boundary_card, tmp_path_factory):
    """`small_bundle` with `boundary_card`. Each length follows R, and the topology follows Z.

    It is 'lower' in the frames of `small_shot` whose Z is under the mean, and else 'limited'.
    """
    source, size = Bundle(small_bundle), boundary_card.target_list.size
    mean_r, mean_z = np.mean([shape[:2] for shape in ShotPredictor(source)(small_shot)], axis=0)
    weights = np.zeros((13, 2 * size + 1))
    weights[:, np.r_[:6, size : size + 6, -1]] = np.eye(13)
    weights[0, 6:size] = 0.1
    sigmas = np.linspace(0.001, 0.01, size - 6)
    sigmas[1:128:2] = sigmas[:128:2]
    means = np.subtract(boundary_card.label_mean[6:], 0.1 * mean_r)
    bias = np.r_[np.zeros(6), means, np.zeros(6), sigmas, 0]
    topology = boundary_card.target_list.slices['topology']
    weights[0, topology], weights[1, topology] = 0, (1, -1, 0, 0)
    bias[topology] = 0.5 - mean_z, 0.5 + mean_z, 0, 0
    sigma_limits = (*source.manifest.thresholds.sigma_limits, *[0.02] * (size - 6))
    directory = tmp_path_factory.mktemp('derived_boundary_bundle')
    return write_derived_bundle(directory, source, boundary_card, weights, bias, sigma_limits)


@pytest.fixture(scope='session')
def boundary_card(small_bundle):
    """With five gaps, and an extra target that is named like one. No label is an upper null."""
    card = Bundle(small_bundle).card
    spec = BoundarySpec(((1, -1), (3, -1), (3, 1), (1, 1)), (Gap('strike', (2, -1), (0, 1)),))
    mean = np.linspace(1, 2, 142)
    low, high = mean - 0.1, mean + 0.1
    low[128:132], mean[128:132], high[128:132] = 0, (0.2, 0.6, 0, 0.2), (1, 1, 0, 1)
    return msgspec.structs.replace(
        card,
        targets=(*card.targets, *spec.targets, Target('gap_extra')),
        wall=spec.wall,
        gaps=spec.gaps,
        label_min=(*card.label_min, *low.tolist()),
        label_max=(*card.label_max, *high.tolist()),
        label_mean=(*card.label_mean, *mean.tolist()),
    )
