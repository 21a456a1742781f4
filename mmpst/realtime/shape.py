"""The prediction for one frame."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from mmpst.plasma.boundary import Topology
from mmpst.plasma.boundary_targets import (
    TOPOLOGIES,
    X_LOWER,
    X_POINT_NAMES,
    X_POINT_TOPOLOGIES,
    X_UPPER,
)
from mmpst.plasma.targets import SHAPE_SLICE, SHAPE_TARGETS
from mmpst.realtime.boundary_layout import BoundaryLayout
from mmpst.realtime.checks import Quality
from mmpst.realtime.graph import SHAPE_LAYOUT, OutputLayout

_SHAPE_SIZE = SHAPE_TARGETS.size
# Indices into the list of BoundaryLayout.scalar_indices.
_TOPOLOGY_START = 2 * _SHAPE_SIZE
_X_POINTS_START = _TOPOLOGY_START + len(TOPOLOGIES)
_X_POINT_STARTS = {name: _X_POINTS_START + 2 * index for index, name in enumerate(X_POINT_NAMES)}
_GAPS_START = _X_POINTS_START + 2 * len(X_POINT_NAMES)
type Point = tuple[float, float]


class _ShapeFields(NamedTuple):
    R: float
    Z: float
    a: float
    kappa: float
    delta_u: float
    delta_l: float
    sigma: tuple[float, ...]
    quality: Quality


class Shape(_ShapeFields):
    """A named tuple of six shape parameters, `sigma` and `quality`.

    Lengths are in metres, and `sigma` has the six standard deviations in the same order. Use the
    numbers only if `quality` is 'good'.

    The boundary, topology, X-points and gaps are None if the model was trained without outlines.
    A model's extra targets are in `extra_values` and `extra_sigmas`. Like the extra attributes of
    `os.stat_result`, all these take no part in unpacking or comparison.
    """

    # Instances override these defaults only if the model has more targets than the six. Properties
    # decode `_output` on access, so that a call pays only for one copy. After the network has run,
    # each numpy call takes microseconds, so all scalars are extracted at once.
    _layout: OutputLayout = SHAPE_LAYOUT
    _boundary_layout: BoundaryLayout | None = None
    _output: np.ndarray = np.zeros(SHAPE_LAYOUT.size, np.float32)
    _scalars: Sequence[float] = ()
    _topology: Topology | None = None

    @classmethod
    def from_output(
        cls,
        output: np.ndarray,
        layout: OutputLayout,
        quality: Quality,
        boundary_layout: BoundaryLayout | None = None,
    ) -> Self:
        """`output` is one row of the network's output. It is copied."""
        if boundary_layout is None:
            numbers, start, topology = output.tolist(), layout.sigmas.start, None
        else:
            numbers, start = output.take(boundary_layout.scalar_indices).tolist(), _SHAPE_SIZE
            probabilities = numbers[_TOPOLOGY_START:_X_POINTS_START]
            topology = TOPOLOGIES[probabilities.index(max(probabilities))]
        sigma = tuple(numbers[start : start + _SHAPE_SIZE])
        shape = tuple.__new__(cls, (*numbers[:_SHAPE_SIZE], sigma, quality))
        if layout.sigmas.start > _SHAPE_SIZE:
            attributes = shape.__dict__
            attributes['_layout'], attributes['_boundary_layout'] = layout, boundary_layout
            attributes['_output'], attributes['_scalars'] = output.copy(), numbers
            attributes['_topology'] = topology
        return shape

    @property
    def network_output(self) -> np.ndarray:
        """The row that `from_output` copied, for a model with more targets than the six.

        It is for mmpst's encoders, and must not be modified.
        """
        return self._output

    @property
    def boundary(self) -> np.ndarray | None:
        """(64, 2) points (r, z), anticlockwise from the outboard side. Each access is a copy."""
        if self._boundary_layout is None:
            return None
        return self._output.take(self._boundary_layout.point_indices).astype(float)

    @property
    def boundary_sigma(self) -> np.ndarray | None:
        """(64,) standard deviations, normal to the boundary."""
        if self._boundary_layout is None:
            return None
        return self._output.take(self._boundary_layout.point_sigma_indices).astype(float)

    @property
    def topology(self) -> Topology | None:
        """The most probable of 'limited', 'lower', 'upper' and 'double'."""
        return self._topology

    @property
    def x_lower(self) -> Point | None:
        """(r, z) if `topology` is 'lower' or 'double'."""
        return self._get_x_point(X_LOWER, 0)

    @property
    def x_upper(self) -> Point | None:
        """(r, z) if `topology` is 'upper' or 'double'."""
        return self._get_x_point(X_UPPER, 0)

    @property
    def x_lower_sigma(self) -> Point | None:
        return self._get_x_point(X_LOWER, self._get_sigma_offset())

    @property
    def x_upper_sigma(self) -> Point | None:
        return self._get_x_point(X_UPPER, self._get_sigma_offset())

    @property
    def gaps(self) -> dict[str, float] | None:
        """'inner', 'outer', 'top' and 'bottom' if the data had a wall, then the user's gaps."""
        return self._get_gaps(0)

    @property
    def gap_sigmas(self) -> dict[str, float] | None:
        return self._get_gaps(self._get_sigma_offset())

    def _get_sigma_offset(self) -> int:
        """From a value to its sigma in `_scalars`, for the topology, X-points and gaps."""
        return (len(self._scalars) - _TOPOLOGY_START) // 2

    def _get_x_point(self, name: str, offset: int) -> Point | None:
        if self._topology not in X_POINT_TOPOLOGIES[name]:
            return None
        index = _X_POINT_STARTS[name] + offset
        return self._scalars[index], self._scalars[index + 1]

    def _get_gaps(self, offset: int) -> dict[str, float] | None:
        if (layout := self._boundary_layout) is None:
            return None
        return dict(zip(layout.gap_names, self._scalars[_GAPS_START + offset :], strict=False))

    @property
    def value_vector(self) -> tuple[float, ...]:
        """The values of all targets, in the layout of the data card's `target_list`.

        Those of an inactive X-point are NaN.
        """
        return (*self[SHAPE_SLICE], *self._list_after_shape(self._layout.values))  # type: ignore[misc]

    @property
    def sigma_vector(self) -> tuple[float, ...]:
        """The standard deviation of each element of `value_vector`."""
        return (*self.sigma, *self._list_after_shape(self._layout.sigmas))

    def _list_after_shape(self, columns: slice) -> list[float]:
        vector = self._output[columns]
        if layout := self._boundary_layout:
            is_present = layout.presence_masks[layout.get_topology_index(self._output)]
            vector = np.where(is_present, vector, math.nan)
        return vector[_SHAPE_SIZE:].tolist()

    @property
    def extra_values(self) -> dict[str, float | tuple[float, ...]]:
        """Each of the user's extra targets, by name: a float, or a tuple if its size is over 1."""
        return self._split_extra_targets(self.value_vector)

    @property
    def extra_sigmas(self) -> dict[str, float | tuple[float, ...]]:
        """The standard deviations of `extra_values`."""
        return self._split_extra_targets(self.sigma_vector)

    def _split_extra_targets(
        self, vector: tuple[float, ...]
    ) -> dict[str, float | tuple[float, ...]]:
        extras: dict[str, float | tuple[float, ...]] = {}
        boundary = self._boundary_layout
        extra_start = boundary.all_targets.stop if boundary else _SHAPE_SIZE
        for name, columns in self._layout.targets.slices.items():
            if columns.start >= extra_start:
                values = vector[columns]
                extras[name] = values[0] if len(values) == 1 else values
        return extras

    def _replace(self, /, **changes: Any) -> Self:
        shape = super()._replace(**changes)
        vars(shape).update(vars(self))
        return shape

    __replace__ = _replace

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f'cannot set {name!r}: a Shape is immutable; use _replace.')
