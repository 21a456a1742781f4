"""The page, in Chromium."""

import csv
import json
import shutil
from urllib.parse import urlencode

import numpy as np
import pytest
import shapely
from playwright.sync_api import expect, sync_playwright

from mmpst.camera.spec import Camera
from mmpst.machine.description import write_machine
from mmpst.plasma.labels import Labels
from mmpst.plasma.targets import SHAPE_TARGETS
from mmpst.realtime import ShapeEstimator, ShotPredictor
from mmpst.realtime.bundle import Bundle
from mmpst.report import Study, write_page
from mmpst.report.predictions import Predictions
from mmpst.shots.folder import read_shot, write_shot
from tests.report.test_limb_projection import MACHINE, compute_midplane_limb

MARKUP_NAME, FORMULA_NAME = '<img src=x onerror=alert(1)>$\\bad$<script> &#é', '=1+1'
OFFLINE_ARGUMENTS = ['--disable-background-networking', '--host-resolver-rules=MAP * ~NOTFOUND']
MAX_VIEWER_BYTES = 150_000
# Frames of the shot 'long', which has one each millisecond.
FRAME_COUNT, DARK_COUNT, SILENT_FRAME, SATURATED_FRAMES = 2400, 20, 1201, [700, 701]
READ_BAND_COLOURS = """(canvas) => {
  const pixels = canvas.getContext('2d').getImageData(0, 12, canvas.width, 1).data, colours = [];
  for (let i = 0; i < pixels.length; i += 4) if (pixels[i + 3] > 20) colours.push([...pixels.slice(i, i + 3)]);
  return colours;
}"""  # noqa: E501
READ_MEAN_PIXEL = """async (image) => {
  await image.decode();
  const context = new OffscreenCanvas(1, 1).getContext('2d');
  context.drawImage(image, 0, 0, 1, 1);
  return context.getImageData(0, 0, 1, 1).data[1];
}"""


@pytest.fixture(scope='module')
def browser():
    if not (chromium := shutil.which('chromium')):
        pytest.skip('there is no chromium on PATH')
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE_ARGUMENTS)


@pytest.fixture
def page(browser):
    """Fails the test on a script error, dialog, console message or network request."""
    page, events = browser.new_page(), []

    def record_request(request):
        if not request.url.startswith(('file:', 'data:', 'blob:')):
            events.append(request)

    for event_name in ('pageerror', 'dialog', 'console'):
        page.on(event_name, lambda event: events.append(event))
    page.on('request', record_request)
    yield page
    page.close()
    assert events == []


def open_page(page, path, **state):
    page.goto(path.as_uri() + (f'#{urlencode(state)}' if state else ''))
    page.wait_for_selector('#viewer[aria-busy=false]')


def wait_for_status(page, text):
    expect(page.locator('#status')).to_contain_text(text, timeout=20_000)


def read_table(page, table_id):
    """Each row as a dict, by its first cell."""
    header, *rows = page.locator(f'#{table_id}').evaluate(
        '(table) => [...table.rows].map((row) => [...row.cells].map((cell) => cell.textContent))'
    )
    return {row[0]: dict(zip(header, row, strict=True)) for row in rows}


def read_download(page, selector):
    with page.expect_download() as download:
        page.click(selector)
    with download.value.path().open(encoding='utf-8-sig', newline='') as file:
        return list(csv.DictReader(file))


def read_path(page, selector):
    """The polylines of an SVG path."""
    parts = page.get_attribute(selector, 'd').replace('Z', '').split('M')[1:]
    return [np.array([point.split(',') for point in part.split()], float) for part in parts]


def predict_with_known_errors(predictor, shot, shot_index):
    """R is 1 cm too large, and the long shot has a silent error and two saturated frames."""
    labels, count = shot.get_frame_labels(), len(shot.time_s)
    values = np.nan_to_num(labels, nan=1) + np.array([0.01, 0, 0, 0, 0, 0])
    values[:, 1] += np.random.default_rng(0).normal(0, 0.002, count)
    quality = np.full(count, 'good', object)
    if shot.name == 'long':
        quality[:DARK_COUNT], quality[SATURATED_FRAMES] = 'no_plasma', 'saturated'
        values[SILENT_FRAME, 0] += 0.31
        values[SATURATED_FRAMES, 0] -= (0.5, 0.6)
    sigmas, shot_indices = np.full((count, 6), 0.01), np.full(count, shot_index)
    arrays = shot_indices, shot.time_s, values, sigmas, quality, labels, np.full(count, -1)
    return Predictions(SHAPE_TARGETS, *arrays)


def write_ramp_shot(directory, frame_count, first_labelled=0, synthetic=True):
    """R rises by 0.1 mm in each frame, from 1.6 m."""
    time_s, rng = np.arange(frame_count) / 1000, np.random.default_rng(frame_count)
    frames = rng.integers(0, 12, (frame_count, 90, 160), np.uint8)
    frames[np.isin(np.arange(frame_count), SATURATED_FRAMES)] = 255
    shapes = np.tile([1.6, 0, 0.4, 1.5, 0, 0], (frame_count, 1))
    shapes[:, 0] += time_s / 10
    labels = None
    if first_labelled is not None:
        labels = Labels(time_s, shapes, np.full(frame_count, np.nan))
        labels = labels.select_rows(np.arange(first_labelled, frame_count))
    write_shot(directory, frames, Camera(160, 90, 'BayerGB8'), time_s, 1.0, labels, synthetic)


@pytest.fixture(scope='module')
def report(small_bundle, tmp_path_factory):
    """With known errors, and so small a budget that the long shot is subsampled."""
    data = tmp_path_factory.mktemp('report') / 'data'
    write_ramp_shot(data / 'long', FRAME_COUNT, DARK_COUNT)
    write_ramp_shot(data / MARKUP_NAME, 12, synthetic=False)
    write_ramp_shot(data / FORMULA_NAME, 11)
    write_ramp_shot(data / 'unlabelled', 10, None)
    shutil.copytree(small_bundle.parent / 'shots/sim00001', data / 'seen')
    split = dict(train=[FORMULA_NAME], val=['seen'], test=['long', MARKUP_NAME])
    (data / 'split.json').write_text(json.dumps(split))
    write_machine(data / 'machine.json', MACHINE)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr('mmpst.report.study.collect_shot_predictions', predict_with_known_errors)
        patch.setattr('mmpst.report.study._MAX_PERTURBED_FRAMES', 20)
        patch.setattr('mmpst.report.viewer._MAX_TRACE_NUMBERS', 5000)
        patch.setattr('mmpst.report.viewer.MAX_VIEWER_BYTES', MAX_VIEWER_BYTES)
        write_page(Study(small_bundle, data), data.parent / 'report.html')
    return data.parent / 'report.html'


def test_tables_score_only_the_test_split(page, report):
    open_page(page, report)
    assert '2 of 5 shots are scored' in page.inner_text('#scope')
    assert '1 real and 4 synthetic' in page.inner_text('header .banner')
    shots = read_table(page, 'shots')
    assert [(name, row['role']) for name, row in shots.items()] == [
        ('long', 'scored'), (MARKUP_NAME, 'scored'), (FORMULA_NAME, 'not in the test split'),
        ('seen', 'trained on'), ('unlabelled', 'no labels'),
    ]  # fmt: skip
    assert page.locator('#shots img').count() == 0
    assert [shots['long'][key] for key in ('silent errors', 'flagged', 'dark')] == ['1', '2', '20']
    assert float(shots['long']['worst good frame']) == pytest.approx(32 / 3, abs=0.01)

    errors_cm = np.r_[32, -49, -59, np.ones(FRAME_COUNT - DARK_COUNT + 12 - 3)]
    expected = len(errors_cm), np.abs(errors_cm).mean(), errors_cm.mean(), 1, 59
    cells = list(read_table(page, 'errors')['R (cm)'].values())[1:]
    np.testing.assert_allclose(np.array(cells, float), expected, atol=0.006)
    assert read_table(page, 'good-errors')['R (cm)']['maximum'] == '32.00'
    assert read_table(page, 'subsets')['frames']['real'] == '12'
    assert list(read_table(page, 'robustness'))[:2] == ['brightened', 'dimmed']

    for expected_counts in ([2400, 12, 11, 10, 10], [10, 10, 11, 12, 2400]):
        page.press('#shots th button:text-is("frames")', 'Enter')
        assert [int(row['frames']) for row in read_table(page, 'shots').values()] == expected_counts
    names = {row['shot'] for row in read_download(page, '[data-download=shots]')}
    assert {MARKUP_NAME, f"'{FORMULA_NAME}"} <= names


def test_subsampled_shot_keeps_its_faults(page, report):
    open_page(page, report)
    assert len(page.text_content('#data')) < MAX_VIEWER_BYTES + 5000
    assert 'of 2380 frames' in page.inner_text('#trace-notice')
    wait_for_status(page, 'Shot long, 1.2010 s, frame 1202 of 2400 silent error')
    row = read_table(page, 'readout')['R (cm)']
    assert list(row.values())[1:] == ['204.01', '1.64', '172.01', '+32.00']
    assert page.inner_text('#frame-notice') == ''
    assert page.locator('#frame').evaluate(READ_MEAN_PIXEL) < 200

    events = [list(row.values())[:4] for row in read_table(page, 'events').values()]
    assert events == [
        ['0.7000', '0.7010', '2', 'saturated'],
        ['1.2010', '1.2010', '1', 'silent error'],
    ]
    page.click('#events td:text-is("saturated")')
    wait_for_status(page, 'frame 701 of 2400 saturated: too many pixels')
    assert page.locator('#frame').evaluate(READ_MEAN_PIXEL) > 250
    colours = np.array(page.locator('#traces canvas').nth(3).evaluate(READ_BAND_COLOURS))
    assert (np.abs(colours - (0xD0, 0x11, 0x2B)).max(axis=1) < 10).any()

    rows = read_download(page, '#download-traces')
    assert 100 < len(rows) < 400
    rows = {int(row['frame']) - 1: row for row in rows}
    assert [rows[frame]['quality'] for frame in (0, *SATURATED_FRAMES)] == [
        'no_plasma',
        'saturated',
        'saturated',
    ]
    assert (rows[SILENT_FRAME]['R_cm'], rows[SILENT_FRAME]['silent_error']) == ('204.01', 'true')


def test_links_and_history_keep_name_and_data_together(page, report):
    def check_shown(name, time, label):
        wait_for_status(page, f'Shot {name}, {time} s')
        assert page.input_value('#shot-select') == name
        assert read_table(page, 'readout')['R (cm)']['label'] == label
        assert name in page.get_attribute('#frame', 'alt')

    open_page(page, report, shot=MARKUP_NAME, t=0.0051)
    check_shown(MARKUP_NAME, '0.0050', '160.05')
    page.click('#next-frame')
    page.click('#good-errors a >> nth=0')
    check_shown('long', '1.2010', '172.01')
    expect(page.locator('#frame')).to_be_in_viewport()
    page.select_option('#shot-select', 'unlabelled')
    check_shown('unlabelled', '0.0050', '')
    page.goto('about:blank')
    for state in (
        ('unlabelled', '0.0050', ''),
        ('long', '1.2010', '172.01'),
        (MARKUP_NAME, '0.0060', '160.06'),
    ):
        page.go_back()
        check_shown(*state)
    open_page(page, report, shot='absent')
    expect(page.locator('#link-notice')).to_have_text('This report has no shot absent.')


def test_keyboard_and_zoom(page, report):
    open_page(page, report)
    page.focus('#shot-select')
    for key in ('Tab', 'Tab', 'Tab', 'Enter'):
        page.keyboard.press(key)
    wait_for_status(page, 'frame 702 of')
    page.focus('#slider')
    page.keyboard.press('ArrowLeft')
    expect(page.locator('#slider')).to_have_attribute('aria-valuetext', '0.7000 seconds, saturated')
    page.keyboard.press('ArrowLeft')
    wait_for_status(page, 'of 2400 good')
    page.keyboard.press('End')
    wait_for_status(page, '2.3990 s')
    for canvas in page.locator('canvas').all():
        assert 'against time in shot long: from' in canvas.get_attribute('aria-label')

    plot = page.locator('.u-over').nth(1)
    plot.scroll_into_view_if_needed()
    box = plot.bounding_box()

    def click_time(fraction):
        previous_time = page.input_value('#time-input')
        plot.click(position=dict(x=fraction * box['width'], y=20))
        expect(page.locator('#time-input')).not_to_have_value(previous_time)
        return float(page.input_value('#time-input'))

    assert click_time(0.25) == pytest.approx(0.6, abs=0.05)
    page.mouse.move(box['x'] + 0.5 * box['width'], box['y'] + 20)
    page.mouse.down()
    page.mouse.move(box['x'] + 0.75 * box['width'], box['y'] + 20, steps=3)
    page.mouse.up()
    time_s = click_time(0.5)
    assert time_s == pytest.approx(1.5, abs=0.05)
    assert (
        f'label {160 + 10 * time_s:.2f} at'
        in page.locator('#traces figcaption').nth(1).inner_text()
    )
    page.press('#zoom-reset', 'Enter')
    assert click_time(0.1) == pytest.approx(0.24, abs=0.07)


def test_narrow_window_and_limbs(page, report):
    page.set_viewport_size(dict(width=390, height=800))
    open_page(page, report, shot=MARKUP_NAME, t=0)
    assert page.evaluate('document.documentElement.scrollWidth') == 390
    boxes = page.locator('#cross-section text').evaluate_all(
        '(texts) => texts.map((text) => text.getBoundingClientRect().height)'
    )
    assert min(boxes) > 10
    assert page.locator('#predicted-outline').bounding_box()['width'] > 90
    assert page.locator('#limbs').bounding_box() == page.locator('#frame').bounding_box()
    for selector, outer_r in (('#labelled-limbs', 2.0), ('#predicted-limbs', 2.01)):
        right_edge = np.vstack(read_path(page, selector))[:, 0].max()
        assert right_edge == pytest.approx(compute_midplane_limb(outer_r), abs=0.0015)


def test_comparison_records_and_extra_targets(
    page, extra_target_bundle, small_bundle, small_shot, cli, tmp_path
):
    """li copies kappa, in the model and in the labels. axis has no labels, and R none either."""
    path = shutil.copytree(small_shot, tmp_path / 'data/417') / 'labels.csv'
    header, *rows = (line.split(',') for line in path.read_text().splitlines())
    for row in rows:
        row.append(row[header.index('kappa')])
        row[header.index('R_m')] = ''
    path.write_text('\n'.join(map(','.join, [[*header, 'li'], *rows])))
    shot, records = read_shot(path.parent), tmp_path / 'records.csv'
    cli('predict', extra_target_bundle, shot.path, '--out', records)
    header, *lines = records.read_text().replace(',good,', ',late,').splitlines()
    suffix = f',0,0.3,417,true,{Bundle(extra_target_bundle).id}'
    header += ',frame_number,age_ms,shot,start_known,bundle_id'
    records.write_text('\n'.join([header, *(line + suffix for line in lines[::2])]))
    options = ['--compare', small_bundle, '--records', records, '--out', tmp_path / 'report.html']
    cli('report', extra_target_bundle, shot.path.parent, *options)
    open_page(page, tmp_path / 'report.html')

    shapes = map(ShapeEstimator(extra_target_bundle), shot.frames(), shot.exposure_ms, strict=True)
    errors_cm = 100 * np.abs([shape.Z for shape in shapes] - shot.get_frame_labels()[:, 1])
    errors, served = read_table(page, 'errors'), read_table(page, 'served')['Z (cm)']
    assert list(errors) == ['Z (cm)', 'a (cm)', 'κ', 'δu', 'δl', 'li']
    assert float(errors['li']['MAE']) == pytest.approx(float(errors['κ']['MAE']), abs=1e-3)
    assert float(errors['Z (cm)']['MAE']) == pytest.approx(np.nanmean(errors_cm), abs=0.01)
    assert float(served['served']) == pytest.approx(np.nanmean(errors_cm[::2]), abs=0.01)
    assert served['offline'] == errors['Z (cm)']['MAE']
    assert list(read_table(page, 'readout'))[7:] == ['li', 'axis_0 (cm)', 'axis_1 (cm)']
    comparison = read_table(page, 'comparison-B')
    assert 'li' not in comparison
    assert list(comparison['Z (cm)'].values())[-3::2] == ['', 'one shot cannot decide']
    assert 'mmpst calibrate' in page.inner_text('#panels')
    page.select_option('#shot-select', '417/served')
    wait_for_status(page, 'Shot 417/served')
    assert 'late' in {row['cause'] for row in read_table(page, 'events').values()}
    assert page.locator('#frame').is_visible()


def test_cross_section_has_boundary_wall_and_gaps(page, boundary_bundle, lower_null_shot, tmp_path):
    predictor, shot = ShotPredictor(boundary_bundle), read_shot(lower_null_shot)
    shapes = list(predictor(shot))
    index = next(i for i, shape in enumerate(shapes) if shape.x_lower and shape.quality == 'good')
    shape = shapes[index]
    write_page(Study(boundary_bundle, lower_null_shot), tmp_path / 'report.html')
    page.set_viewport_size(dict(width=390, height=800))
    open_page(page, tmp_path / 'report.html', shot=shot.name, t=shot.time_s[index])
    assert page.locator('#readout').bounding_box()['width'] <= 390 - 24

    readout = read_table(page, 'readout')
    assert readout['topology']['predicted'] == shape.topology
    assert float(readout['x_lower_z (cm)']['predicted']) == pytest.approx(
        100 * shape.x_lower[1], abs=0.01
    )
    assert {'boundary (cm)', 'wrong topology (%)', 'gap_baffle (cm)'} <= set(
        read_table(page, 'errors')
    )
    assert len(read_path(page, '#predicted-limbs')) >= 2

    def fit_axis(selector, attribute):
        ticks = page.locator(selector).all()
        pixels = [float(tick.get_attribute(attribute)) for tick in ticks]
        return np.polyfit(pixels, [float(tick.text_content()) for tick in ticks], 1)

    scale, offset = np.transpose([fit_axis('.r-tick', 'x'), fit_axis('.z-tick', 'y')])
    outline, wall = (
        read_path(page, f'#{name}')[0] * scale + offset for name in ('predicted-outline', 'wall')
    )
    np.testing.assert_allclose(outline, shape.boundary, atol=6e-4)
    np.testing.assert_allclose(wall, predictor.bundle.card.wall, atol=6e-4)
    np.testing.assert_allclose(
        (read_path(page, '.x-point >> nth=0')[0] * scale + offset).mean(axis=0),
        shape.x_lower,
        atol=6e-4,
    )
    for gap_index, (name, gap) in enumerate(shape.gaps.items()):
        assert float(readout[f'gap_{name} (cm)']['predicted']) == pytest.approx(100 * gap, abs=0.01)
        start, end = read_path(page, f'.gap >> nth={gap_index}')[0] * scale + offset
        assert shapely.LinearRing(outline).distance(shapely.Point(end)) < 2e-3
        assert np.hypot(*(end - start)) == pytest.approx(abs(gap), abs=0.02)
