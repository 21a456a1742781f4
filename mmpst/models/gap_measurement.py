"""The gaps of a predicted outline, in operators that every back end has."""

import numpy as np
import shapely
import torch
from torch import Tensor, nn

from mmpst.plasma.gaps import Gap, find_wall_sections

# As fractions of the wall's width: the error of its simplified sections, and the depth behind an
# edge in which a point is in contact with it.
_SIMPLIFICATION_FRACTION, _CONTACT_DEPTH_FRACTION = 5e-4, 0.02
_OTHER_SECTION_PENALTY_M2 = 1e4
# Keeps gradients finite at contact, and for an edge that is parallel to a ray.
_EPSILON = 1e-10
# A ray that misses the outline gives a gap that grows by this factor times the miss distance.
_MISS_FACTOR = 20.0


def _register_constants(module: nn.Module, **constants: np.ndarray) -> None:
    for name, values in constants.items():
        module.register_buffer(name, torch.tensor(values).float().contiguous(), persistent=False)


class WallGaps(nn.Module):
    """The shortest distance from the points of (N, points, 2) outlines to each wall section."""

    axes: Tensor
    centres: Tensor
    half_sizes: Tensor
    penalties: Tensor

    def __init__(self, wall: np.ndarray) -> None:
        super().__init__()
        width = np.ptp(wall[:, 0])
        sections = [_simplify_edges(edges, width) for edges in find_wall_sections(wall).values()]
        edges = np.concatenate(sections)
        vectors = edges[:, 1] - edges[:, 0]
        lengths = np.hypot(*vectors.T)
        # Each edge is the face of a thin box. A section that is one vertex has no direction.
        tangents = np.where(lengths[:, None] > 0, vectors, (1, 0))
        tangents /= np.hypot(*tangents.T)[:, None]
        normals = tangents[:, ::-1] * (1, -1) * (1 if shapely.LinearRing(wall).is_ccw else -1)
        half_depths = np.where(lengths > 0, _CONTACT_DEPTH_FRACTION * width / 2, 0)
        centres = edges.mean(axis=1) + half_depths[:, None] * normals
        axes = np.concatenate([tangents, normals])
        is_in_section = np.repeat(np.eye(len(sections)), list(map(len, sections)), axis=1)
        _register_constants(
            self,
            axes=axes.T,
            centres=(axes * np.tile(centres, (2, 1))).sum(axis=1),
            half_sizes=np.concatenate([lengths / 2, half_depths]),
            penalties=_OTHER_SECTION_PENALTY_M2 * (1 - is_in_section) + _EPSILON,
        )

    def forward(self, outline: Tensor) -> Tensor:
        excess = ((outline @ self.axes - self.centres).abs() - self.half_sizes).relu()
        along, across = (excess * excess).split(len(self.centres) // 2, dim=2)
        squared_distances = (along + across).amin(dim=1, keepdim=True)
        return (squared_distances + self.penalties).amin(dim=2).sqrt()


def _simplify_edges(edges: np.ndarray, width: float) -> np.ndarray:
    """Fewer (n, 2, 2) edges along the same lines, since each one adds latency."""
    if len(edges) == 1:
        return edges
    lines = shapely.line_merge(shapely.MultiLineString(list(edges)), directed=True)
    parts = shapely.get_parts(lines.simplify(_SIMPLIFICATION_FRACTION * width))
    paths = map(shapely.get_coordinates, parts)
    return np.concatenate([np.stack([path[:-1], path[1:]], axis=1) for path in paths])


class RayGaps(nn.Module):
    """The distance along each of the user's gaps to (N, points, 2) outlines."""

    axes: Tensor
    origins: Tensor

    def __init__(self, gaps: tuple[Gap, ...]) -> None:
        super().__init__()
        directions = np.array([gap.direction for gap in gaps], float)
        directions /= np.hypot(*directions.T)[:, None]
        axes = np.concatenate([directions, directions[:, ::-1] * (1, -1)])
        points = np.array([gap.point for gap in gaps] * 2)
        _register_constants(self, axes=axes.T, origins=(axes * points).sum(axis=1))

    def forward(self, outline: Tensor) -> Tensor:
        starts, gap_count = outline @ self.axes - self.origins, len(self.origins) // 2
        edges = torch.cat([starts[:, 1:], starts[:, :1]], dim=1) - starts
        along, across = starts.split(gap_count, dim=2)
        step_along, step_across = edges.split(gap_count, dim=2)
        # The point of each edge that is nearest to the ray's line.
        fraction = (-across * step_across / (step_across * step_across + _EPSILON)).clamp(0, 1)
        miss_distance = (across + fraction * step_across).abs()
        return (along + fraction * step_along + _MISS_FACTOR * miss_distance).amin(dim=1)
