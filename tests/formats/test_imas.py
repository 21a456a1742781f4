import copy
import json
from collections import Counter

import h5py
import numpy as np
import pytest

from mmpst.errors import InputError
from mmpst.formats import (
    MovieSelector,
    imas_ids,
    open_movie,
    read_equilibria,
    read_flux_equilibria,
    read_wall,
)
from mmpst.plasma.outline import build_outline
from mmpst.shots.folder import read_shot


def build_outline_node(points):
    return dict(outline=dict(r=points[:, 0].tolist(), z=points[:, 1].tolist()))


def write_omas_json(path, time_slices, **other_idss):
    equilibrium = dict(
        time=[0.1 * (1 + i) for i in range(len(time_slices))], time_slice=time_slices
    )
    path.write_text(json.dumps(dict(equilibrium=equilibrium, **other_idss)))
    return path


@pytest.mark.parametrize(('version', 'homogeneous'), [('3.41.0', 1), ('4.1.1', 0)])
def test_import_netcdf_written_by_imas_python(version, homogeneous, frames, labels, cli, tmp_path):
    import imas

    factory = imas.IDSFactory(version)
    shapes, times, frame_time_s = labels.shape[:6], labels.time_s[:6], np.arange(10) / 200
    equilibrium, camera = factory.equilibrium(), factory.camera_visible()
    for ids in (equilibrium, camera):
        ids.ids_properties.homogeneous_time = homogeneous
    equilibrium.time, equilibrium.code.output_flag = times, np.int32([0, 0, 0, -1, 0, 0])
    equilibrium.time_slice.resize(6)
    for index, (time_slice, shape) in enumerate(zip(equilibrium.time_slice, shapes, strict=True)):
        time_slice.time, time_slice.global_quantities.ip = times[index], -3e5
        boundary = time_slice.boundary
        if index < 2:
            boundary.outline.r, boundary.outline.z = build_outline(shape, 2, 40 + index).T
        elif index < 5:
            boundary.geometric_axis.r, boundary.geometric_axis.z = shape[:2]
            boundary.minor_radius, boundary.elongation = shape[2:4]
            boundary.triangularity_upper, boundary.triangularity_lower = shape[4:]
    camera.channel.resize(2)
    frame_counts = dict(divertor=10 if homogeneous else 3, wide=10)
    for channel, (name, frame_count) in zip(camera.channel, frame_counts.items(), strict=True):
        channel.name = name
        channel.detector.resize(1)
        channel.detector[0].exposure_time = 2e-4
        channel.detector[0].frame.resize(frame_count)
        for index, node in enumerate(channel.detector[0].frame):
            node.time = frame_time_s[index]
            node.image_raw = np.int32(frames[index].T if name == 'wide' else frames[index])
    if homogeneous:
        camera.time = frame_time_s
    with imas.DBEntry(str(tmp_path / '417.nc'), 'w', dd_version=version) as entry:
        entry.put(equilibrium)
        entry.put(camera)

    options = '--pixel-format', 'Mono12', '--camera', 'wide', '--vertex-tips'
    cli('import', tmp_path, '--out', tmp_path / 'data', *options)
    shot = read_shot(tmp_path / 'data/417')
    np.testing.assert_array_equal(list(shot.frames()), frames)
    np.testing.assert_allclose([shot.time_s, shot.exposure_ms], [frame_time_s, [0.2] * 10])
    expected = shapes.copy()
    expected[[3, 5]] = np.nan
    np.testing.assert_allclose(shot.labels.shape, expected, atol=2e-6)
    assert shot.labels.ip_a.tolist() == [-3e5] * 6
    with pytest.raises(InputError, match='channel 7 has no image_raw'):
        open_movie(tmp_path / '417.nc', MovieSelector('7'))


@pytest.mark.parametrize('backend', ['netcdf', 'hdf5'])
def test_geometry_written_by_imas_python(backend, lower_null, tmp_path):
    """Arrays have different sizes in the two slices, so that the file pads them."""
    import imas

    factory = imas.IDSFactory('3.41.0')
    equilibrium, wall = factory.equilibrium(), factory.wall()
    equilibrium.ids_properties.homogeneous_time, wall.ids_properties.homogeneous_time = 1, 2
    equilibrium.time = [0.1, 0.2]
    equilibrium.time_slice.resize(2)
    for margin, time_slice in enumerate(equilibrium.time_slice):
        separatrix, inner = time_slice.boundary_separatrix.outline, time_slice.boundary.outline
        separatrix.r, separatrix.z = lower_null.outline[margin:].T
        inner.r, inner.z = build_outline([1.7, -0.1, 0.45, 1.2, 0, 0]).T
        time_slice.profiles_2d.resize(1)
        profile = time_slice.profiles_2d[0]
        profile.grid_type.index = 1
        profile.grid.dim1, profile.grid.dim2 = lower_null.r[margin:], lower_null.z[margin:]
        profile.psi = lower_null.psi[margin:, margin:]
    wall.description_2d.resize(1)
    units = wall.description_2d[0].limiter.unit
    units.resize(2)
    units[0].outline.r, units[0].outline.z = lower_null.wall[:3].T
    units[1].outline.r, units[1].outline.z = lower_null.wall[[3, 2]].T
    path = tmp_path / ('1.nc' if backend == 'netcdf' else 'equilibrium.h5')
    uri = str(path) if backend == 'netcdf' else f'imas:hdf5?path={tmp_path}'
    with imas.DBEntry(uri, 'w', dd_version='3.41.0') as entry:
        entry.put(equilibrium)
        entry.put(wall)

    labels = read_equilibria([path])
    np.testing.assert_allclose(labels.shape, [lower_null.shape] * 2, atol=0.005)
    np.testing.assert_array_equal([labels.wall, read_wall(path)], [lower_null.wall] * 2)
    equilibria = read_flux_equilibria([tmp_path])
    assert len(equilibria) == 2
    for margin, equilibrium in enumerate(equilibria):
        lower_null.check_boundary(labels.boundaries[margin])
        np.testing.assert_array_equal(equilibrium.flux.psi, lower_null.psi[margin:, margin:])


def test_outline_overrides_contradicting_scalar(cases_root, caplog):
    labels = read_equilibria([cases_root / 'imas_scalar_contradicts_outline/eq.nc'])
    np.testing.assert_allclose(labels.shape, [[1.7, -0.18, 0.55, 1.7, 0.2, 0.5]], atol=0.01)
    assert 'eq.nc at 0.25 s: its scalar Z_m is 0.000, but its outline gives -0.180' in caplog.text


def test_invalid_outline_voids_only_its_slice(lower_null, tmp_path, caplog):
    valid = build_outline_node(lower_null.outline) | dict(x_point=[dict(r=1.71, z=-1.01)])
    crossed = build_outline_node(lower_null.crossed_outline)
    path = write_omas_json(tmp_path / 'a.json', [dict(boundary=valid), dict(boundary=crossed), {}])
    labels = read_equilibria([path])
    assert labels.has_shape.tolist() == [True, False, False]
    assert labels.boundaries[0].x_lower.tolist() == [1.71, -1.01]
    assert 'a.json at 0.2 s: its outline crosses itself' in caplog.text
    with pytest.raises(InputError, match=r'a.json at 0.1 s: its outline crosses itself'):
        read_equilibria([write_omas_json(path, [dict(boundary=crossed)])])


def test_invalid_wall_does_not_void_labels(lower_null, tmp_path, caplog):
    limiter = dict(unit=[build_outline_node(100 * lower_null.wall)])
    time_slices = [dict(boundary=build_outline_node(lower_null.outline))]
    wall = dict(description_2d=[dict(limiter=limiter)])
    path = write_omas_json(tmp_path / 'a.json', time_slices, wall=wall)
    labels = read_equilibria([path])
    assert (labels.count, labels.wall) == (1, None)
    assert 'a.json: its wall spans R from 100' in caplog.text
    with pytest.raises(InputError, match='in metres'):
        read_wall(path)


def iterate_node_paths(node, prefix=()):
    children = node.items() if isinstance(node, dict) else enumerate(node[:1])
    for key, child in children:
        yield (*prefix, key)
        if isinstance(child, (dict, list)):
            yield from iterate_node_paths(child, (*prefix, key))


@pytest.mark.parametrize('value', [None, 'text', 5, [], {}, [[1, 2], 3], [{}], [[[1]]]], ids=repr)
def test_wrong_json_type_is_read_or_raises_input_error(value, lower_null, tmp_path):
    grid = dict(dim1=[1, 2, 3, 4], dim2=[1, 2, 3, 4])
    time_slice = dict(
        time=0.1,
        boundary=build_outline_node(lower_null.outline[::4])
        | dict(minor_radius=0.52, x_point=[dict(r=1.7, z=-1)]),
        profiles_2d=[dict(grid_type=dict(index=1), grid=grid, psi=np.eye(4).tolist())],
    )
    detector = dict(exposure_time=0.001, frame=[dict(time=0.1, image_raw=[[1, 2], [3, 4]])])
    tree = dict(
        equilibrium=dict(time=[0.1], code=dict(output_flag=[0]), time_slice=[time_slice]),
        wall=dict(description_2d=[dict(limiter=dict(unit=[build_outline_node(lower_null.wall)]))]),
        camera_visible=dict(channel=[dict(name='wide', detector=[detector])]),
    )
    readers = dict(
        equilibrium=lambda path: read_equilibria([path]),
        wall=read_wall,
        camera_visible=lambda path: list(open_movie(path).frames()),
    )
    path, messages = tmp_path / 'a.json', []
    for *parent_keys, key in iterate_node_paths(tree):
        parent = changed = copy.deepcopy(tree)
        for parent_key in parent_keys:
            parent = parent[parent_key]
        parent[key] = value
        path.write_text(json.dumps(changed))
        try:
            readers[(*parent_keys, key)[0]](path)
        except InputError as error:
            messages.append(str(error))
    assert messages and all(message.startswith(str(path)) for message in messages)


def test_real_omas_json_matches_bounding_box_formula(real_data_root):
    actual = read_equilibria([real_data_root / 'imas/vest_39915.json'], smooth_tips=False)
    expected = read_equilibria([real_data_root / 'imas/expected.csv'])
    np.testing.assert_allclose(actual.shape, expected.shape, atol=1.1e-6)
    np.testing.assert_allclose(
        [actual.time_s, actual.ip_a], [expected.time_s, expected.ip_a], rtol=2e-6
    )


def test_real_mast_x_points_match_efit(real_data_root):
    is_diverted = Counter()
    for shot in (23341, 30430, 30462):
        path = real_data_root / f'mast/equilibrium_{shot}.json'
        time_slices = json.loads(path.read_text())['equilibrium']['time_slice']
        for equilibrium, time_slice in zip(read_flux_equilibria([path]), time_slices, strict=True):
            assert equilibrium.flux is not None
            boundary = equilibrium.boundary
            is_diverted[boundary.topology != 'limited'] += 1
            listed = [(p['r'], p['z']) for p in time_slice['boundary'].get('x_point', [])]
            for x_point in (boundary.x_lower, boundary.x_upper):
                if x_point is not None:
                    assert np.hypot(*(listed - x_point).T).min() < 0.003
    assert is_diverted == {True: 63, False: 147 - 63}


def test_real_decoded_mast_outlines_load(real_data_root, caplog):
    labels = read_equilibria([real_data_root / 'mast/equilibrium_30420.json'])
    scalars = np.genfromtxt(real_data_root / 'mast/scalars_30420.csv', delimiter=',', names=True)
    assert all(labels.boundaries) and not caplog.records
    np.testing.assert_allclose(labels.shape[:, 2], scalars['minor_radius'], atol=0.01)
    np.testing.assert_allclose(
        labels.wall, read_wall(real_data_root / 'machines/MAST.csv'), atol=1e-4
    )


def test_omas_hdf5_orders_slices_by_index(lower_null, tmp_path):
    """HDF5 lists '10' before '2'. Slice 1 is absent."""
    with h5py.File(path := tmp_path / 'ods.h5', 'w') as file:
        file['equilibrium/time'] = np.arange(12) / 10
        for index in (0, *range(2, 12)):
            group = file.create_group(f'equilibrium/time_slice/{index}')
            r, z = lower_null.outline[index % 2 :].T
            group['boundary/outline/r'], group['boundary/outline/z'] = r, z
            group['global_quantities/ip'] = 1e5 * index
            group['profiles_2d/0/grid/dim1'] = lower_null.r
            group['profiles_2d/0/grid/dim2'] = lower_null.z
            group['profiles_2d/0/psi'] = lower_null.psi
        outline = file.create_group('wall/description_2d/0/limiter/unit/0/outline')
        outline['r'], outline['z'] = lower_null.wall.T
    labels = read_equilibria([path])
    np.testing.assert_equal(labels.ip_a / 1e5, [0, np.nan, *range(2, 12)])
    assert labels.boundaries[1] is None
    lower_null.check_boundary(labels.boundaries[11])
    np.testing.assert_array_equal(labels.wall, lower_null.wall)


def test_import_decodes_each_json_ids_once(lower_null, cli, tmp_path, monkeypatch):
    frames = [dict(time=time, image_raw=np.eye(16, dtype=int).tolist()) for time in (0.1, 0.2)]
    camera = dict(channel=[dict(detector=[dict(frame=frames)])])
    time_slices = [dict(boundary=build_outline_node(lower_null.outline))] * 2
    write_omas_json(tmp_path / '7.json', time_slices, camera_visible=camera)
    trees, initialise = [], imas_ids._TreeIds.__init__
    monkeypatch.setattr(
        imas_ids._TreeIds, '__init__', lambda ids, tree: trees.append(tree) or initialise(ids, tree)
    )
    cli('import', tmp_path, '--out', tmp_path / 'data', '--pixel-format', 'Mono8')
    assert [list(tree) for tree in trees] == [['time', 'time_slice'], ['channel']]
