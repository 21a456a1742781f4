import imas
import numpy as np
import pytest

from mmpst.apis import predict_shot, write_predictions
from mmpst.errors import InputError
from mmpst.formats import read_equilibria
from mmpst.realtime.prediction_imas import write_prediction_imas


def read_equilibrium(path):
    with imas.DBEntry(str(path), 'r') as entry:
        equilibrium = entry.get('equilibrium')
    equilibrium.validate()
    return equilibrium


def test_imas_python_reads_the_boundary_back(derived_boundary_bundle, small_shot, tmp_path):
    dataset = predict_shot(derived_boundary_bundle, small_shot).isel(time=[0, 1, 2])
    dataset['quality'] = 'time', ['good', 'dark', 'good']
    dataset['topology'] = 'time', ['lower', 'lower', 'limited']
    for name, point in dict(x_lower=[1.5, -0.9], x_upper=[np.nan] * 2).items():
        dataset[name] = ('time', 'rz'), [point, point, [np.nan] * 2]
    write_prediction_imas(tmp_path / 'a.nc', dataset)

    equilibrium, expected = read_equilibrium(tmp_path / 'a.nc'), dataset.isel(time=0)
    np.testing.assert_array_equal(equilibrium.time, dataset.time)
    assert equilibrium.code.output_flag.value.tolist() == [0, -1, 0]
    assert 'SYNTHETIC' in equilibrium.ids_properties.comment
    diverted, dark, limited = equilibrium.time_slice
    boundary = diverted.boundary
    np.testing.assert_array_equal([boundary.outline.r, boundary.outline.z], expected.boundary.T)
    assert boundary.geometric_axis.z == expected.Z.item()
    assert boundary.triangularity_lower_error_upper == expected.delta_l_sigma.item()
    assert {str(gap.name): gap.value.value for gap in boundary.gap}['outer'] == expected.gap_outer
    _, x_point = diverted.contour_tree.node
    assert (boundary.type, x_point.critical_type, x_point.r, x_point.z) == (1, 1, 1.5, -0.9)
    assert (limited.boundary.type, len(limited.contour_tree.node)) == (0, 0)
    assert not dark.boundary.has_value


def test_predict_imas_replaces_only_its_own_file(small_bundle, small_shot, cli, tmp_path):
    path = tmp_path / 'a.nc'
    for _ in range(2):
        cli('predict', small_bundle, small_shot, '--out', path, '--imas')
    dataset = predict_shot(small_bundle, small_shot)
    expected = dataset.where(dataset.quality == 'good')
    assert np.isfinite(expected.R).any()
    np.testing.assert_allclose(read_equilibria([path]).shape[:, 0], expected.R, atol=1e-6)

    wall = imas.IDSFactory().wall()
    wall.ids_properties.homogeneous_time = 2
    with imas.DBEntry(str(path), 'a') as entry:
        entry.put(wall)
    with pytest.raises(InputError, match='would be lost'):
        write_predictions(small_bundle, small_shot, path, imas=True)
    with pytest.raises(InputError, match=r'end its name in \.nc'):
        write_predictions(small_bundle, small_shot, tmp_path / 'a.csv', imas=True)
