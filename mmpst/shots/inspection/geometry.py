"""What `inspect` reports of the outlines and the wall."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from mmpst.errors import InputError
from mmpst.parallel import track_progress
from mmpst.plasma.boundary import Topology
from mmpst.plasma.gaps import measure_gaps
from mmpst.shots.data_directory import WALL_NAME, read_data_wall
from mmpst.shots.folder import Shot
from mmpst.shots.wall import check_wall_holds_labels

_MAX_GAP_SAMPLES = 300


def inspect_geometry(data: Path, shots: list[Shot]) -> tuple[str, list[str]]:
    """A description, and the problems."""
    problems = []
    try:
        wall = read_data_wall(data)
    except InputError as error:
        wall = None
        problems.append(str(error))
    topology_counts: Counter[Topology | None] = Counter()
    outlined_shot_count, gaps = 0, []
    samples_per_shot = max(1, _MAX_GAP_SAMPLES // len(shots))
    for shot in track_progress(shots, 'Reading outlines', len(shots), 'shot'):
        if (labels := shot.labels) is None:
            continue
        try:
            if labels.boundaries is not None:
                labels = replace(labels, boundaries=tuple(labels.boundaries))
            boundaries = [item for item in labels.boundaries or () if item is not None]
            topology_counts.update(boundary.topology for boundary in boundaries)
            outlined_shot_count += bool(boundaries)
            if wall is not None:
                check_wall_holds_labels(wall, labels, data / WALL_NAME, f'shot {shot.name}')
                step = max(1, len(boundaries) // samples_per_shot)
                gaps += [measure_gaps(wall, item.outline) for item in boundaries[step // 2 :: step]]
        except InputError as error:
            problems.append(str(error))
    lines = [_describe_outlines(outlined_shot_count, len(shots), topology_counts)]
    if wall is not None:
        lines.append(_describe_wall(data / WALL_NAME, wall, gaps))
    return '\n'.join(lines), problems


def _describe_outlines(
    outlined_shot_count: int, shot_count: int, topology_counts: Counter[Topology | None]
) -> str:
    text = f'{outlined_shot_count} of {shot_count} shots have outlines'
    counts = [f'{count} {name or "unknown"}' for name, count in topology_counts.most_common()]
    return f'{text}: {", ".join(counts)}.' if counts else f'{text}.'


def _describe_wall(path: Path, wall: np.ndarray, gaps: list[dict[str, float]]) -> str:
    (min_r, min_z), (max_r, max_z) = wall.min(axis=0), wall.max(axis=0)
    text = f'{path}: R from {min_r:.3g} to {max_r:.3g} m, Z from {min_z:.3g} to {max_z:.3g} m.'
    if not gaps:
        return text
    ranges = []
    for name in gaps[0]:
        values_cm = [100 * sample[name] for sample in gaps]
        ranges.append(f'{name} {min(values_cm):.1f} to {max(values_cm):.1f}')
    return f'{text}\nGaps of {len(gaps)} sampled outlines, in cm: {", ".join(ranges)}.'
