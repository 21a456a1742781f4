"""The CSV of predictions, which `predict` and the service's recorder write."""

import functools
from collections.abc import Iterable

from mmpst.atomic import atomic_file
from mmpst.files import PathLike
from mmpst.outputs import FileType
from mmpst.plasma.boundary_targets import GAP_PREFIX, TOPOLOGY, X_POINT_NAMES
from mmpst.plasma.card import DataCard
from mmpst.plasma.outline import BOUNDARY_POINT_COUNT
from mmpst.plasma.targets import SHAPE_SLICE, TargetList
from mmpst.realtime.boundary_layout import BoundaryLayout
from mmpst.realtime.shape import Shape

# The header is the signature. Labels and frame tables have neither quality nor synthetic_model.
PREDICTION_CSV_FILE = FileType(
    'prediction',
    ('.csv',),
    rb'\A(?:\xef\xbb\xbf)?time_s,[^\n]*,quality,synthetic_model'
    rb'(?:,topology,[^\n]*,boundary_\d+_m_sigma)?\r?\n',
)


def build_prediction_header(
    targets: TargetList, boundary: BoundaryLayout | None = None
) -> tuple[str, ...]:
    """The boundary's columns are last, so that the others have the same index for any model."""
    columns = _drop_boundary(targets.columns, boundary)
    header = ['time_s', *columns, *_name_sigma_columns(columns), 'quality', 'synthetic_model']
    if boundary:
        points = [f'boundary_{index}' for index in range(BOUNDARY_POINT_COUNT)]
        x_points = [f'{name}_{axis}_m' for name in X_POINT_NAMES for axis in 'rz']
        gaps = [f'{GAP_PREFIX}{name}_m' for name in boundary.gap_names]
        header += [TOPOLOGY, *x_points, *_name_sigma_columns(x_points)]
        header += [*gaps, *_name_sigma_columns(gaps)]
        header += [f'{point}_{axis}_m' for point in points for axis in 'rz']
        header += _name_sigma_columns(f'{point}_m' for point in points)
    return tuple(header)


def _name_sigma_columns(columns: Iterable[str]) -> list[str]:
    return [f'{column}_sigma' for column in columns]


def _drop_boundary[T](vector: tuple[T, ...], boundary: BoundaryLayout | None) -> tuple[T, ...]:
    return vector[SHAPE_SLICE] + vector[boundary.all_targets.stop :] if boundary else vector


def format_prediction_row(
    time_s: float, shape: Shape, synthetic: bool, boundary: BoundaryLayout | None = None
) -> str:
    """The line under `build_prediction_header`, without its line ending. No cell needs quotes."""
    values, sigmas = shape.value_vector, shape.sigma_vector
    cells = [
        str(round(float(time_s), 9)),
        *_format_vector(_drop_boundary(values, boundary)),
        *_format_vector(_drop_boundary(sigmas, boundary)),
        shape.quality,
        'true' if synthetic else 'false',
    ]
    if boundary:
        lengths = (
            *values[boundary.x_points],
            *sigmas[boundary.x_points],
            *values[boundary.gaps],
            *sigmas[boundary.gaps],
            *values[boundary.points],
            *sigmas[boundary.points][::2],
        )
        # One format call for all cells takes half the time of one call for each.
        text = _build_length_format(len(lengths)) % lengths
        cells += [str(shape.topology), text.replace('nan', '')]
    return ','.join(cells)


@functools.cache
def _build_length_format(count: int) -> str:
    return ','.join(['%.6f'] * count)


def _format_vector(vector: tuple[float, ...]) -> list[str]:
    """An extra target can have any magnitude, so it gets significant digits, not decimals."""
    shape_cells = [f'{value:.6f}' for value in vector[SHAPE_SLICE]]
    return shape_cells + [f'{value:.7g}' for value in vector[SHAPE_SLICE.stop :]]


def write_prediction_csv(
    path: PathLike, card: DataCard, time_s: Iterable[float], shapes: Iterable[Shape]
) -> None:
    """Writes each row as it arrives, so memory use does not depend on the number of frames."""
    boundary = BoundaryLayout.from_card(card)
    with atomic_file(path) as temporary, temporary.open('w', newline='', encoding='utf-8') as file:
        file.write(','.join(build_prediction_header(card.target_list, boundary)) + '\n')
        for frame_time_s, shape in zip(time_s, shapes, strict=True):
            file.write(format_prediction_row(frame_time_s, shape, card.synthetic, boundary) + '\n')
