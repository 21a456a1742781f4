"""The report as one HTML file that works offline."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from string import ascii_uppercase

import jinja2
import numpy as np
from PIL import Image

from mmpst import __version__
from mmpst.atomic import atomic_file
from mmpst.camera.preview import to_display_image
from mmpst.errors import InputError
from mmpst.files import PathLike
from mmpst.outputs import FIGURE_FILE, FileType, check_output, save_figure
from mmpst.plasma.boundary_targets import BOUNDARY
from mmpst.report import colours, tables
from mmpst.report.comparison import compare_scores
from mmpst.report.encoding import encode_image
from mmpst.report.figures.layout import select_plotted_columns
from mmpst.report.frame_errors import list_error_columns
from mmpst.report.scoring import Score, concatenate_scores
from mmpst.report.shot_result import EVALUATED_ROLES, Role, describe_source
from mmpst.report.study import FIGURE_NAMES, Study
from mmpst.report.viewer import build_viewer_data

# Pages of version 1 have no other marker than their title.
PAGE_FILE = FileType(
    'report',
    ('.html', '.htm'),
    rb'\A<!doctype html>[\s\S]{,400}<title>Plasma shape from the camera: ',
)
_FIGURE_SUFFIXES = ('.png', '.pdf')
_MIN_INTERVAL_FRAMES = 10
_SENSITIVITY_SIZE, _SENSITIVITY_RGB = 240, (0.8, 1.0, 0.0)


def write_report(
    bundle: PathLike,
    data: PathLike,
    out: PathLike,
    compare: Sequence[PathLike] = (),
    shot: str | None = None,
    figure_directory: PathLike | None = None,
    machine: PathLike | None = None,
    records: Sequence[PathLike] = (),
) -> None:
    """Writes the page, and its figures as PNG and PDF if `figure_directory` is given."""
    check_output(out, PAGE_FILE)
    figure_paths = [] if figure_directory is None else _check_figure_outputs(Path(figure_directory))
    if len(compare) >= len(ascii_uppercase):
        raise InputError(
            f'`compare` names {len(compare)} bundles; give at most {len(ascii_uppercase) - 1}.'
        )
    study = Study(bundle, data, compare, machine, records)
    write_page(study, out, shot)
    figures = study.figures(shot) if figure_paths else {}
    for path in figure_paths:
        if path.stem in figures:
            save_figure(figures[path.stem], path)


def _check_figure_outputs(directory: Path) -> list[Path]:
    """Returns the path of every figure that a report can have."""
    if directory.exists() and not directory.is_dir():
        raise InputError(f'{directory}: is a file; give a directory as `figure_directory`.')
    paths = [directory / f'{name}{suffix}' for name in FIGURE_NAMES for suffix in _FIGURE_SUFFIXES]
    for path in paths:
        check_output(path, FIGURE_FILE)
    return paths


def write_page(study: Study, out: PathLike, shot: str | None = None) -> None:
    """The viewer opens at `shot`; by default, at the worst scored shot."""
    check_output(out, PAGE_FILE)
    shot_index = study.get_shot_index(shot)
    scored, served = study.select_results(Role.SCORED), study.select_results(Role.SERVED)
    offline = study.results[: len(study.shots)]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader('mmpst.report', ''),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.policies['json.dumps_kwargs'] = dict(separators=(',', ':'), allow_nan=False)
    page = environment.get_template('page.html').stream(
        study=study,
        version=__version__,
        colours=colours,
        scored_count=len(scored),
        scored_source=describe_source(scored),
        synthetic_count=sum(shot.synthetic for shot in study.shots),
        scored_synthetic_count=sum(result.shot.synthetic for result in scored),
        excluded_counts=Counter(
            result.role for result in offline if result.role is not Role.SCORED
        ),
        served_count=len(served),
        headline=_build_headline(study),
        tables=_build_tables(study),
        comparisons=_build_comparisons(study),
        model_names=dict(zip(ascii_uppercase, study.predictors, strict=False)),
        sensitivity=_build_sensitivity(study, shot_index),
        viewer_data=build_viewer_data(study, shot),
    )
    with atomic_file(out) as temporary_path:
        page.dump(str(temporary_path), 'utf-8', errors='replace')


def _build_headline(study: Study) -> dict[str, str]:
    """The main figures of the scored shots, by their title."""
    score, results = study.score, study.select_results(Role.SCORED)
    if not results:
        return {}
    columns, slices = list_error_columns(study.targets), score.scored_targets.slices
    indices = [slices[name].start for name in (BOUNDARY, 'R', 'Z', 'a') if name in slices]
    headline = {
        f'MAE of {columns[i].title}': columns[i].format_value(score.mae[i]) for i in indices
    }
    headline[f'of {score.frame_count} labelled frames are flagged'] = (
        f'{score.flagged_fraction:.1%}'
    )
    headline['silent errors'] = str(sum(result.is_silent_error.sum() for result in results))
    return {title: text for title, text in headline.items() if text}


def _build_tables(study: Study) -> dict[str, tables.Table]:
    """By their id in the page."""
    scored, served = study.select_results(Role.SCORED), study.select_results(Role.SERVED)
    others = [result for result in study.results if result.role not in EVALUATED_ROLES]
    groups = {'scored shots': scored, 'other shots': others, 'served records': served}
    page_tables = {
        'shots': tables.build_shot_table(study.ranked_results, study.targets),
        'states': tables.build_state_table(groups),
    }
    for prefix, results in (('', scored), ('served-', served)):
        if results:
            page_tables[f'{prefix}errors'] = tables.build_error_table(results, only_good=False)
            page_tables[f'{prefix}good-errors'] = tables.build_error_table(results, only_good=True)
    if scored:
        page_tables['subsets'] = tables.build_subset_table(_split_score(study), study.targets)
        page_tables['robustness'] = tables.build_robustness_table(study.robustness)
    if served:
        offline = [study.results[result.predictions.shot_index[0]] for result in served]
        scores = {
            name: concatenate_scores([result.score for result in results])
            for name, results in (('served', served), ('offline', offline))
        }
        page_tables['served'] = tables.build_subset_table(scores, study.targets)
    if study.score.frame_count >= _MIN_INTERVAL_FRAMES:
        page_tables['intervals'] = tables.build_interval_table(study.score)
    return {name: table for name, table in page_tables.items() if table.rows}


def _split_score(study: Study) -> dict[str, Score]:
    score = study.score
    scores = {phase.replace('_', ' '): subset for phase, subset in score.by_phase.items()}
    is_synthetic = np.array([shot.synthetic for shot in study.shots])[score.shot_index]
    if is_synthetic.any() and not is_synthetic.all():
        scores['real'] = score.select_frames(~is_synthetic)
        scores['synthetic'] = score.select_frames(is_synthetic)
    return scores | {'always the mean': score.score_constant(study.card.label_mean)}


def _build_comparisons(study: Study) -> list[dict]:
    """The first model, A, against each other one."""
    comparisons = []
    scores = list(study.comparison.values())
    for letter, score in zip(ascii_uppercase[1:], scores[1:], strict=False):
        if differences := compare_scores(scores[0], score):
            table = tables.build_comparison_table(differences, 'A', letter)
            comparisons.append(dict(letter=letter, table=table, overall=differences[0][1]))
    return comparisons


def _build_sensitivity(study: Study, shot_index: int) -> dict:
    image, maps, row = study.compute_sensitivity(shot_index)
    result, columns = study.results[shot_index], list_error_columns(study.targets)
    background = to_display_image(image).mean(axis=2, keepdims=True)
    crop_size = np.array(study.card.reduction.crop[2:])
    width, height = np.ceil(_SENSITIVITY_SIZE * crop_size / crop_size.max()).astype(int).tolist()
    images = {}
    for column in select_plotted_columns(study.score.scored_targets):
        normalised = Image.fromarray(np.float32(maps[column] / max(maps[column].max(), 1e-12)))
        resized = normalised.resize(image.shape[1:], Image.Resampling.BILINEAR)
        opacity = 0.8 * np.asarray(resized)[..., None]
        pixels = 255 * ((1 - opacity) * background + opacity * _SENSITIVITY_RGB)
        name = columns[column].title.removeprefix('wrong ').partition(' (')[0]
        images[name] = encode_image(pixels.astype(np.uint8), (width, height))
    caption = f'shot {result.name} at {result.predictions.time_s[row]:.4f} s'
    return dict(images=images, caption=caption, link=result.build_link(row))
