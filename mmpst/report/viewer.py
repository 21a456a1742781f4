"""The data of the page's viewer, in a bounded number of bytes."""

from collections import defaultdict
from collections.abc import Sequence

import msgspec
import numpy as np

from mmpst.parallel import map_with_progress
from mmpst.report import colours
from mmpst.report.frame_selection import allocate_counts, rank_image_rows
from mmpst.report.frame_states import describe_state
from mmpst.report.geometry import compute_view_limits
from mmpst.report.shot_result import EVALUATED_ROLES, Role, ShotResult, find_largest_errors
from mmpst.report.snapshots import (
    POINT_DECIMALS,
    Snapshot,
    build_snapshots,
    compute_image_size,
    encode_points,
)
from mmpst.report.study import Study
from mmpst.report.viewer_traces import TraceEncoder

MAX_VIEWER_BYTES = 23_500_000
_MAX_TRACE_NUMBERS, _TYPICAL_BYTES_PER_NUMBER = 5_000_000, 1.7
_IMAGE_PIXEL_COUNTS = (130_000, 60_000, 30_000)
_SAMPLE_SHOT_COUNT = 6
# A shot's share of the stored frames. Any other shot has weight 1.
_SCORED_WEIGHT, _NAMED_WEIGHT = 20, 400
# These limit the run time where the size would allow more.
_MAX_IMAGES_PER_WEIGHT, _MIN_IMAGE_COUNT = 10, 600


def build_viewer_data(study: Study, shot_name: str | None) -> dict:
    """The viewer opens at the shot `shot_name`, which also gets most of the space."""
    results, first = study.ranked_results, study.results[study.get_shot_index(shot_name)]
    weights = [
        _NAMED_WEIGHT if result.shot.name == shot_name else _get_role_weight(result.role)
        for result in results
    ]
    encoder = TraceEncoder(study.card)
    sizes = [int((~result.is_dark).sum()) for result in results]
    row_counts = allocate_counts(sizes, weights, _MAX_TRACE_NUMBERS // encoder.numbers_per_row)
    trace_bytes = _TYPICAL_BYTES_PER_NUMBER * encoder.numbers_per_row * row_counts.sum()
    required_rows = _find_required_rows(results)
    ranks = [
        rank_image_rows(result, required_rows[result]) / weight
        for result, weight in zip(results, weights, strict=True)
    ]
    image_size, image_rows = _plan_images(study, ranks, MAX_VIEWER_BYTES - trace_bytes)
    state_names = sorted({state for result in results for state in set(result.states)})

    def build_entry(index: int) -> dict:
        result, rows = results[index], image_rows[index]
        return dict(
            name=result.name,
            role=result.role,
            isSynthetic=result.shot.synthetic,
            defaultFrame=result.default_row,
            worstFrame=result.find_worst_row(only_good=False),
            worstGoodFrame=result.find_worst_row(only_good=True),
            traces=encoder.encode_shot(result, state_names, rows, row_counts[index]),
            snapshots=build_snapshots(result, rows, study.card, study.projector, image_size),
        )

    entries = map_with_progress(build_entry, range(len(results)), 'Encoding frames', 'shot')
    _drop_excess_snapshots(entries, ranks)
    spec, wall = study.card.boundary_spec, study.wall
    return msgspec.to_builtins(
        dict(
            colours={name: value for name, value in vars(colours).items() if name.isupper()},
            traces=encoder.traces,
            states=[describe_state(name) for name in state_names],
            imageSize=image_size,
            pointDecimals=POINT_DECIMALS,
            limits=compute_view_limits(study.card, wall).tolist(),
            wall=encode_points(np.empty((0, 2)) if wall is None else wall),
            gapNames=spec.gap_names if spec else (),
            firstShot=results.index(first),
            shots=entries,
        )
    )


def _get_role_weight(role: Role) -> int:
    return _SCORED_WEIGHT if role in EVALUATED_ROLES else 1


def _find_required_rows(results: Sequence[ShotResult]) -> dict[ShotResult, set[int]]:
    """The rows to which the page links: each shot's worst, and the maxima in the error tables."""
    rows: dict[ShotResult, set[int]] = defaultdict(set)
    for result in results:
        rows[result].add(result.default_row)
        if (worst_row := result.find_worst_row(only_good=False)) is not None:
            rows[result].add(worst_row)
    for role in EVALUATED_ROLES:
        group = [result for result in results if result.role is role]
        for only_good in (True, False):
            for result, row in find_largest_errors(group, only_good).values():
                rows[result].add(row)
    return rows


def _plan_images(
    study: Study, ranks: Sequence[np.ndarray], byte_budget: float
) -> tuple[tuple[int, int], list[np.ndarray]]:
    """The largest image size at which the images fit, and each shot's rows that get one."""
    all_ranks = np.concatenate(ranks)
    count = min(
        max(int((all_ranks <= _MAX_IMAGES_PER_WEIGHT).sum()), _MIN_IMAGE_COUNT), len(all_ranks)
    )
    for pixel_count in _IMAGE_PIXEL_COUNTS:
        image_size = compute_image_size(study.card.reduction.camera, pixel_count)
        samples = [
            build_snapshots(
                result, np.array([result.default_row]), study.card, study.projector, image_size
            )[0]
            for result in study.ranked_results[:_SAMPLE_SHOT_COUNT]
        ]
        max_count = int(byte_budget / np.mean([sample.byte_count for sample in samples]))
        if count <= max_count:
            break
    is_selected = all_ranks == 0
    is_selected[np.argsort(all_ranks, kind='stable')[: min(count, max_count)]] = True
    masks = np.split(is_selected, np.cumsum(list(map(len, ranks)))[:-1])
    return image_size, list(map(np.flatnonzero, masks))


def _drop_excess_snapshots(entries: list[dict], ranks: Sequence[np.ndarray]) -> None:
    """The plan used estimated sizes. This removes the last in rank until the true sizes fit."""
    excess_bytes = len(msgspec.json.encode(entries)) - MAX_VIEWER_BYTES
    candidates: list[tuple[float, list[Snapshot], Snapshot]] = [
        (shot_ranks[snapshot.row], entry['snapshots'], snapshot)
        for entry, shot_ranks in zip(entries, ranks, strict=True)
        for snapshot in entry['snapshots']
    ]
    for rank, snapshots, snapshot in sorted(candidates, key=lambda candidate: -candidate[0]):
        if excess_bytes <= 0 or rank == 0:
            break
        snapshots.remove(snapshot)
        excess_bytes -= len(msgspec.json.encode(snapshot))
