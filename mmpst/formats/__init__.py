"""Movies and equilibria in users' files: one module for each format, and one table of them."""

from mmpst.formats.equilibrium import Equilibrium
from mmpst.formats.equilibrium_sources import (
    holds_equilibria,
    is_whole_shot,
    parse_shot_number,
    read_equilibria,
    read_equilibria_by_shot,
    read_flux_equilibria,
    read_wall,
    remove_time_from_name,
)
from mmpst.formats.label_options import LabelOptions
from mmpst.formats.movie import Movie, MovieSelector
from mmpst.formats.reading import holds_movie, is_image_sequence, open_movie
from mmpst.formats.table import (
    get_archive_shot_url,
    is_image,
    is_remote,
    is_store,
    list_source_files,
)

__all__ = [
    'Equilibrium',
    'LabelOptions',
    'Movie',
    'MovieSelector',
    'get_archive_shot_url',
    'holds_equilibria',
    'holds_movie',
    'is_image',
    'is_image_sequence',
    'is_remote',
    'is_store',
    'is_whole_shot',
    'list_source_files',
    'open_movie',
    'parse_shot_number',
    'read_equilibria',
    'read_equilibria_by_shot',
    'read_flux_equilibria',
    'read_wall',
    'remove_time_from_name',
]
