import json
import zipfile

import cv2
import numpy as np
import pytest


@pytest.fixture
def write_calcam():
    """Writes the members of a .ccc file that describe its camera."""

    def write(path, actions, parameters, raw_size=(120, 90), **metadata):
        metadata = dict(n_subviews=1, image_transform_actions=actions, orig_paspect=1.0) | metadata
        quarter_turn_count = sum(action.endswith(('_90', '_270')) for action in actions)
        mask = np.rot90(np.zeros(raw_size[::-1], np.uint8), quarter_turn_count)
        with zipfile.ZipFile(path, 'w', zipfile.ZIP_DEFLATED) as archive:
            archive.writestr('calibration.json', json.dumps(metadata))
            archive.writestr('subview_mask.png', cv2.imencode('.png', mask)[1].tobytes())
            if parameters:
                archive.writestr('calib_params_0.json', json.dumps(parameters))
        return path

    return write
