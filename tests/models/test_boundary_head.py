import numpy as np
import pytest
import shapely
import torch

from mmpst.camera.spec import Camera, Reduction
from mmpst.models import BoundaryLoss, ShapeHead
from mmpst.models.gap_measurement import RayGaps, WallGaps
from mmpst.plasma.boundary import Boundary, Topology
from mmpst.plasma.boundary_labels import encode_boundaries
from mmpst.plasma.boundary_targets import BoundarySpec, get_outline
from mmpst.plasma.card import DataCard
from mmpst.plasma.gaps import Gap, measure_gaps
from mmpst.plasma.outline import build_outline, measure_shape, resample_outline
from mmpst.simulation.vessel import Vessel
from mmpst.structures import ShapeDataSample

WALL = Vessel().build_wall()
GAPS = (Gap('baffle', (2.4, -0.8), (-1, 1)), Gap('column', (1.0, 0.1), (1, 0)))
SPEC = BoundarySpec.from_wall(WALL, GAPS)
# Up-down symmetric, so that a mirrored label is the label of the mirrored plasma.
SHAPE_MIN, SHAPE_MAX = (1.7, -0.1, 0.4, 1.2, 0, 0), (1.9, 0.1, 0.6, 1.8, 0.5, 0.5)


def build_head(topologies=(1, 1, 1, 1), extra_targets=()):
    torch.manual_seed(0)
    settings = dict(loss_uncertainty=dict(type='mmpst.DoubtLoss'), extra_targets=extra_targets)
    head = ShapeHead(4, hidden=16, boundary_gaps=SPEC.gap_names, **settings)
    low, high = np.zeros(head.targets.size), np.ones(head.targets.size)
    low[:6], high[:6], high[head.targets.slices['topology']] = SHAPE_MIN, SHAPE_MAX, topologies
    reduction = Reduction(Camera(16, 16, 'Mono8'), (0, 0, 16, 16), 'area', 16, 1)
    statistics = (tuple(values.tolist()) for values in (low, high, (low + high) / 2))
    head.fit(
        DataCard(
            reduction, *statistics, None, 0.01, 0.15, True, {}, {}, tuple(head.targets),
            wall=SPEC.wall, gaps=GAPS,
        )
    )  # fmt: skip
    return head.eval()


@torch.no_grad()
def predict_with_random_weights(head):
    torch.nn.init.normal_(head.boundary.out.weight, std=0.2)
    return head.decode_values(head(torch.randn(50, 4, 1, 1), torch.ones(50, 1))).numpy()


def build_label(shape, topology, x_index):
    outline = build_outline(shape, 1.3)
    x_points = {f'x_{topology}': outline[x_index] + (0.01, 0)}
    (values,) = encode_boundaries([Boundary(outline, topology, **x_points)], SPEC)
    return torch.tensor([[*shape, *values]]).float()


@pytest.mark.parametrize('extra_targets', [(), [dict(name='beta_p', size=2)]])
def test_outline_has_the_predicted_shape_parameters_for_any_weights(extra_targets):
    head = build_head(extra_targets=extra_targets)
    values = predict_with_random_weights(head)
    assert values.shape == (50, head.targets.size)
    measured = [measure_shape(outline) for outline in get_outline(head.targets, values)]
    np.testing.assert_allclose(measured, values[:, :6], atol=1e-5)


def test_topology_that_training_never_held_has_probability_zero():
    head = build_head(topologies=(1, 1, 0, 0))
    head.boundary.out.bias.data[134:136] = 100
    probabilities = predict_with_random_weights(head)[:, head.targets.slices['topology']]
    assert not probabilities[:, 2:].any()
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-6)


def test_mirrored_label_is_that_of_the_mirrored_plasma_without_gaps():
    label = build_label([1.8, 0.05, 0.5, 1.6, 0.1, 0.4], Topology.LOWER, 144)
    mirrored = build_label([1.8, -0.05, 0.5, 1.6, 0.4, 0.1], Topology.UPPER, 48)
    parse_labels = build_head().boundary.parse_labels
    actual = parse_labels(label[:, 6:], label[:, :6], mirrored[:, :6], torch.tensor([True]))
    expected = parse_labels(
        mirrored[:, 6:], mirrored[:, :6], mirrored[:, :6], torch.tensor([False])
    )
    torch.testing.assert_close(actual[:2], expected[:2], atol=1e-5, rtol=0, equal_nan=True)
    assert actual.gaps.isnan().all() and expected.gaps.isfinite().all()


@pytest.mark.parametrize('has_outline', [True, False])
def test_frame_with_only_six_labels_trains_only_the_six(has_outline):
    head, label = (
        build_head().train(),
        build_label([1.8, 0, 0.5, 1.6, 0.1, 0.4], Topology.LOWER, 144)[0],
    )
    if not has_outline:
        label[6:] = torch.nan
    outputs = head(torch.randn(3, 4, 1, 1), torch.ones(3, 1))
    samples = [ShapeDataSample(gt_values=label, metainfo=dict(phase=1))] * 2
    head.loss(outputs, samples, torch.tensor([False, True])).backward()
    assert all(parameter.grad.isfinite().all() for parameter in head.parameters())
    assert head.out[1].bias.grad[:6].any()
    assert head.boundary.out.bias.grad.any() == has_outline


def test_outline_loss_is_the_normal_error_in_minor_radii():
    label = build_label([1.8, 0, 0.5, 1, 0, 0], Topology.LOWER, 144)
    label[0, 6:134] = torch.tensor(resample_outline(build_outline(label[0, :6])).ravel())
    labels = build_head().boundary.parse_labels(
        label[:, 6:], label[:, :6], label[:, :6], torch.tensor([False])
    )
    centre = torch.tensor([1.8, 0])
    outputs = labels._replace(
        points=centre + 1.02 * (labels.points.nan_to_num() - centre),
        log_errors=torch.zeros(1, label.shape[1] - 6),
    )
    loss = BoundaryLoss(1, 1, 0, 0, 0, 0)(outputs, labels, torch.tensor(0.5))
    assert loss.item() == pytest.approx(0.02, rel=0.01)


@pytest.mark.parametrize(
    'wall', [WALL, WALL[::-1], np.array([[0.7, 0], [1.8, -2.5], [3.2, 0], [1.8, 2.5]])]
)
def test_gaps_of_an_outline_match_the_label_definitions(wall):
    shapes = np.random.default_rng(0).uniform(SHAPE_MIN, SHAPE_MAX, (20, 6))
    outlines = np.array([resample_outline(build_outline(shape, 1.2)) for shape in shapes])
    inputs = torch.tensor(outlines).float()
    expected = [list(measure_gaps(wall, outline).values()) for outline in outlines]
    np.testing.assert_allclose(WallGaps(wall)(inputs), expected, atol=3e-3)
    expected = [[gap.measure_distance(outline) for gap in GAPS] for outline in outlines]
    np.testing.assert_allclose(RayGaps(GAPS)(inputs), expected, atol=1e-4)


def test_outline_beyond_the_wall_has_no_gap():
    outline = resample_outline(build_outline([WALL[:, 0].min() + 0.49, 0, 0.5, 1.5, 0, 0]))
    assert not shapely.Polygon(WALL).contains(shapely.Polygon(outline))
    assert WallGaps(WALL)(torch.tensor(outline[None]).float())[0, 0] < 1e-4
