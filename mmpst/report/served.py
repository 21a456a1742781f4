"""The records of `mmpst serve --record`, beside the labels of their shots."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from mmpst.files import PathLike
from mmpst.realtime.bundle import Bundle
from mmpst.realtime.serve.record_csv import read_served_shots
from mmpst.realtime.serve.shot_clock import sanitize_shot_name
from mmpst.report.predictions import Predictions, concatenate_predictions
from mmpst.shots.folder import Shot


def load_served_predictions(
    paths: PathLike | Iterable[PathLike], bundle: Bundle, shots: Sequence[Shot]
) -> Predictions:
    """One row per record, with the labels at its time. `shot_index` is the position in `shots`.

    A shot without records has no rows. `read_served_shots` describes `paths` and the errors.
    """
    card, names = bundle.card, [sanitize_shot_name(shot.name) for shot in shots]
    served_shots = read_served_shots(paths, bundle, names)
    parts = []
    for index, (name, shot) in enumerate(zip(names, shots, strict=True)):
        if (served := served_shots.get(name)) is None:
            continue
        time_s, row_count = served.time_s, len(served.time_s)
        labels = replace(shot, time_s=time_s).get_frame_labels(card.target_list, card.boundary_spec)
        phase = np.full(row_count, -1)
        if shot.labels is not None:
            phase = shot.labels.get_phases(time_s, card.ramp_s)
        columns = np.full(row_count, index), time_s, served.values, served.sigmas, served.quality
        parts.append(Predictions(card.target_list, *columns, labels, phase))
    return concatenate_predictions(parts)
