"""One frame of each shot, with the crop."""

import functools
import math

import numpy as np
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.patches import Rectangle

from mmpst.camera.preview import to_display_image
from mmpst.camera.spec import Reduction

_MAX_COLUMNS = 6
_DEFAULT_FAMILY = 'DejaVu Sans'


def plot_contact_sheet(images: dict[str, np.ndarray], reduction: Reduction) -> Figure:
    """`images` are reduced whole frames, by caption. The axes are in pixels of the camera."""
    width, height = reduction.camera.width, reduction.camera.height
    crop_x, crop_y, crop_width, crop_height = reduction.crop
    column_count = min(len(images), _MAX_COLUMNS)
    row_count = math.ceil(len(images) / column_count)
    row_inches = min(2.4 * height / width, 5) + 0.3
    figure = Figure((2.6 * column_count, row_inches * row_count + 0.3), layout='constrained')
    for index, (caption, image) in enumerate(images.items(), 1):
        axes = figure.add_subplot(row_count, column_count, index)
        axes.imshow(to_display_image(image), extent=(0, width, height, 0))
        axes.add_patch(
            Rectangle((crop_x, crop_y), crop_width, crop_height, fill=False, edgecolor='lime')
        )
        title, families = _choose_fonts(caption)
        axes.set_title(title, fontfamily=families, fontsize=9, parse_math=False)
        axes.tick_params(labelsize=7)
        axes.label_outer()
    return figure


def _choose_fonts(text: str) -> tuple[str, list[str]]:
    """`text` and the font families that draw it. A character that no installed font has is escaped.

    matplotlib would draw each as the same box, so that two names would look alike.
    """
    families = {character: _find_font_family(character) for character in text}
    escaped = ''.join(c if families[c] else ascii(c)[1:-1] for c in text)
    return escaped, list(dict.fromkeys(filter(None, [_DEFAULT_FAMILY, *families.values()])))


@functools.cache
def _find_font_family(character: str) -> str | None:
    installed = {font.name for font in font_manager.fontManager.ttflist if font.style == 'normal'}
    for family in (_DEFAULT_FAMILY, *sorted(installed)):
        font = font_manager.get_font(font_manager.findfont(FontProperties(family=[family])))
        # The font Last Resort has a box for every character.
        if not family.startswith('Last Resort') and font.get_char_index(ord(character)):
            return family
    return None
