import io

import numpy as np
import pytest

from mmpst.apis import open_shot, plot_predictions, predict_shot
from mmpst.errors import InputError


@pytest.fixture(scope='module')
def predictions(extra_target_bundle, small_shot):
    return predict_shot(extra_target_bundle, small_shot)


def get_lines(axes):
    return {line.get_label(): line for line in axes.lines}


def test_plot_shows_good_values_and_labels_at_the_selected_times(predictions, small_shot):
    selection = predictions.isel(time=slice(1, None, 2)).copy(deep=True)
    selection['quality'][:] = 'good'
    selection['quality'][1] = 'frozen'
    figure = plot_predictions(selection, small_shot)
    figure.savefig(io.BytesIO(), format='png')

    axis_labels = [axes.get_ylabel() for axes in figure.axes]
    assert axis_labels[::4] == ['$R$ (m)', r'$\delta_u$', 'axis[1] (m)']
    assert 'SYNTHETIC' in figure.get_suptitle()
    lines = get_lines(figure.axes[1])
    expected_labels = open_shot(small_shot).get_frame_labels()[1::2, 1]
    np.testing.assert_array_equal(lines['label'].get_ydata(), expected_labels)
    expected_values = selection['Z'].where(selection['quality'] == 'good')
    np.testing.assert_array_equal(lines['predicted'].get_ydata(), expected_values)
    assert list(lines['flagged'].get_xdata()) == [selection['time'][1]]


def test_plot_of_one_target_without_labels(predictions):
    (axes,) = plot_predictions(predictions[['li', 'li_sigma', 'quality']]).axes
    assert 'label' not in get_lines(axes)


def test_plot_refuses_a_dataset_without_times(predictions):
    with pytest.raises(InputError, match='needs a time dimension'):
        plot_predictions(predictions.isel(time=0))
