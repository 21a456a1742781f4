"""A Zarr store of version 2 or 3: on disk, in a public S3 bucket, or at an http(s) address."""

import json
import logging
import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from mmpst.errors import InputError, require_extra
from mmpst.formats.arrays import MAX_CHUNKS_PER_READ, decode_cf_values, iterate_slices, read_array

with require_extra('formats', 'Zarr'):
    import obstore
    import zarr
    from zarr.errors import ChunkNotFoundError

logger = logging.getLogger(__name__)


class ZarrStore:
    """Needs no root group, which a download of single groups lacks."""

    def __init__(self, location: str, s3_endpoint: str | None = None) -> None:
        self.location = location
        self._store = _open_store(location, s3_endpoint)

    def find_group(self, *paths: str) -> Any:
        """The first of these groups that exists, or None."""
        return self._find_item(zarr.Group, paths)

    def find_array(self, *paths: str) -> Any:
        """The first of these arrays that exists, or None. It raises an error at a missing chunk."""
        array = self._find_item(zarr.Array, paths)
        if array is None:
            return None
        metadata = array.metadata.to_dict()
        codecs = [metadata.get(key) for key in ('codecs', 'filters', 'compressor')]
        if 'pickle' in json.dumps(codecs, default=str).lower():
            raise InputError(
                f'{self.location}: {array.name} is pickled, and reading it could run code; '
                'save it as numbers.'
            )
        return array.with_config({'read_missing_chunks': False})

    def read_numbers(self, *paths: str) -> np.ndarray | None:
        """The values of the first of these arrays that exists, or None. All must be stored."""
        if (array := self.find_array(*paths)) is None:
            return None
        try:
            return _read_values(array)
        except ChunkNotFoundError as error:
            raise self._describe_missing_chunks(array, error) from None

    def read_with_gaps(self, array: Any) -> np.ndarray:
        """The values of `array`, with NaN for those of missing chunks."""
        try:
            return _read_values(array)
        except ChunkNotFoundError as error:
            # Zarr omits a chunk that holds only the fill value, so with NaN nothing is amiss.
            if not (array.dtype.kind == 'f' and np.isnan(array.fill_value or 0)):
                logger.warning('%s', self._describe_missing_chunks(array, error))
        values = np.full(array.shape, np.nan)
        chunk_shape = array.shards or array.chunks
        for index in np.ndindex(_count_chunks(array.shape, chunk_shape)):
            steps = zip(index, chunk_shape, strict=True)
            region = tuple(slice(i * step, (i + 1) * step) for i, step in steps)
            with suppress(ChunkNotFoundError):
                values[region] = array[region]
        return decode_cf_values(values, array.attrs)

    def iterate_slices(self, array: Any, axis: int) -> Iterator[np.ndarray]:
        """The slices of `array` along `axis`. All must be stored."""
        counts = _count_chunks(array.shape, array.chunks)
        if math.prod(counts[:axis] + counts[axis + 1 :]) > MAX_CHUNKS_PER_READ:
            raise ValueError(f'one slice of {array.path} has over {MAX_CHUNKS_PER_READ} chunks')
        try:
            yield from iterate_slices(array, axis)
        except ChunkNotFoundError as error:
            raise self._describe_missing_chunks(array, error) from None

    def _describe_missing_chunks(self, array: Any, error: Exception) -> InputError:
        key = str(error).partition("chunk '")[2].partition("'")[0]
        return InputError(
            f'{self.location}: the chunk {array.path}/{key} is missing, so its values are unknown; '
            'copy the store again, or write it with write_empty_chunks.'
        )

    def _find_item(self, item_type: type, paths: tuple[str, ...]) -> Any:
        for path in paths:
            # Consolidated metadata also lists what was not downloaded.
            with suppress(FileNotFoundError):
                item = zarr.open(self._store, path=path, mode='r', use_consolidated=False)
                if isinstance(item, item_type):
                    return item
        return None


def _count_chunks(shape: tuple[int, ...], chunk_shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.ceil(length / step) for length, step in zip(shape, chunk_shape, strict=True))


def _read_values(array: Any) -> np.ndarray:
    if math.prod(_count_chunks(array.shape, array.chunks)) > MAX_CHUNKS_PER_READ:
        raise ValueError(f'{array.path} has over {MAX_CHUNKS_PER_READ} chunks')
    return decode_cf_values(read_array(array), array.attrs)


def get_dimension_names(array: Any) -> list[str]:
    """As xarray stores them in either version; empty if there are none."""
    names = array.attrs.get('_ARRAY_DIMENSIONS') or getattr(array.metadata, 'dimension_names', None)
    if isinstance(names, (list, tuple)) and len(names) == array.ndim:
        return list(map(str, names))
    return []


def _open_store(location: str, s3_endpoint: str | None) -> Any:
    scheme, separator, _ = location.partition('://')
    if not separator:
        return zarr.storage.LocalStore(location, read_only=True)
    options: dict[str, Any] = dict(
        client_options=dict(allow_http=True), retry_config=dict(max_retries=3)
    )
    if scheme in ('http', 'https'):
        return zarr.storage.ObjectStore(
            obstore.store.HTTPStore.from_url(location, **options), read_only=True
        )
    if scheme != 's3':
        raise InputError(f'{location}: has an unknown scheme; give https://, http:// or s3://.')
    if not (s3_endpoint and s3_endpoint.startswith(('http://', 'https://'))):
        raise InputError(f'{location}: needs a server; give `s3_endpoint` as in https://HOST.')
    # Requests are unsigned, so that no credentials are searched for.
    config: Any = dict(endpoint=s3_endpoint, skip_signature=True, region='us-east-1')
    bucket = obstore.store.S3Store.from_url(location, config=config, **options)
    return zarr.storage.ObjectStore(bucket, read_only=True)
