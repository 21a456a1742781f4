"""NumPy's .npy format."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mmpst.formats.movie import Movie, MovieSelector
from mmpst.formats.raw import iterate_mapped_frames


def open_movie(path: Path, selector: MovieSelector) -> Movie:
    array = np.lib.format.open_memmap(path, mode='r')
    count, frame_shape = len(np.atleast_1d(array)), array.shape[1:]
    offset, dtype = array.offset, array.dtype
    # In Fortran order, as from MATLAB, each frame is spread over the whole file. Only then is the
    # map kept, since it holds a file descriptor.
    fortran_array = None if array.flags.c_contiguous else np.asarray(array)

    def iterate_frames() -> Iterator[np.ndarray]:
        if fortran_array is not None:
            return iter(fortran_array)
        return iterate_mapped_frames(path, offset, count, frame_shape, dtype)

    return Movie(path, count, frame_shape, dtype.newbyteorder('='), iterate_frames)
