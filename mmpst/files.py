"""Reading text and validated JSON, and hashing."""

import hashlib
import io
import os
import re
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import platformdirs

from mmpst.errors import InputError

PathLike = str | os.PathLike[str]
MAX_TEXT_BYTES = 256 * 2**20
MAX_JSON_VALUES, MAX_JSON_OBJECTS, MAX_JSON_DEPTH = 30_000_000, 5_000_000, 64
# The change in depth, as an int8, at each bracket and quote.
_JSON_MARKS = bytes.maketrans(b'[{]}"', b'\x01\x01\xff\xff\x00')
_NOT_JSON_MARKS = bytes(set(range(256)) - set(b'[{]}"'))
_ENCODING_HINT = 'save it as UTF-8'
_JSON_HINT = 'correct it and save it as UTF-8'


def get_cache_directory() -> Path:
    """The root of all files that can be rebuilt."""
    return Path(os.environ.get('MMPST_CACHE') or platformdirs.user_cache_path('mmpst'))


def get_natural_sort_key(name: str) -> list[str | int]:
    """Sorts shot 9999 before shot 10000."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r'(\d+)', name))]


def list_visible_children(directory: Path) -> list[Path]:
    return sorted(path for path in directory.iterdir() if not path.name.startswith('.'))


def read_bytes(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> bytes:
    if not path.is_file():
        raise InputError(f'{path}: no such file; check the path.')
    if path.stat().st_size > max_bytes:
        raise InputError(f'{path}: is over {max_bytes >> 20} MB; check its format, or split it.')
    return path.read_bytes()


def read_text(path: Path, encoding: str = 'utf-8-sig', hint: str = _ENCODING_HINT) -> str:
    """Bytes that do not decode are an error: dropping one would turn 'µs' into 's'."""
    try:
        text = io.TextIOWrapper(io.BytesIO(read_bytes(path)), encoding).read()
    except UnicodeDecodeError as error:
        line_number = error.object.count(b'\n', 0, error.start) + 1
        raise InputError(
            f'{path}, line {line_number}: byte 0x{error.object[error.start]:02x} is not '
            f'{error.encoding.upper()}, so the file has another encoding, such as Windows-1252, '
            f'GBK or UTF-16; {hint}.'
        ) from None
    if '\0' in text:
        raise InputError(f'{path}: contains NUL bytes, so it is binary or UTF-16; {hint}.')
    return text.removeprefix('\ufeff')


def read_json_bytes(path: Path) -> bytes:
    """The UTF-8 text of a JSON file that is within the limits on values and nesting."""
    data = read_text(path).encode()
    marks = data.replace(b'\\\\', b'').replace(b'\\"', b'').translate(_JSON_MARKS, _NOT_JSON_MARKS)
    if data.count(b',') > MAX_JSON_VALUES or len(marks) > 2 * MAX_JSON_OBJECTS:
        raise InputError(
            f'{path}: has over {MAX_JSON_VALUES:,} values, or over {MAX_JSON_OBJECTS:,} lists, '
            'objects and strings; split it, or save it in a binary format.'
        )
    steps = np.frombuffer(marks, np.int8)
    depths = steps[~np.logical_xor.accumulate(steps == 0)].cumsum()  # Outside the strings.
    if depths.max(initial=0) > MAX_JSON_DEPTH:
        raise InputError(f'{path}: is nested over {MAX_JSON_DEPTH} levels deep; correct it.')
    return data


def read_json[T](path: Path, schema: type[T], hint: str = _JSON_HINT) -> T:
    try:
        return msgspec.json.decode(read_json_bytes(path), type=schema, strict=False)
    except msgspec.DecodeError as error:
        raise InputError(f'{path}: {error}; {hint}.') from None


def read_settings[T](path: Path, schema: type[T], hint: str = _JSON_HINT) -> T:
    """Reads JSON that users type, with keys in any letter case."""
    try:
        return msgspec.convert(_lowercase_keys(read_json(path, object, hint)), schema, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f'{path}: {error}; {hint}.') from None


def _lowercase_keys(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    result = {key.lower(): _lowercase_keys(item) for key, item in value.items()}
    if len(result) < len(value):
        raise msgspec.ValidationError('a key is duplicated')
    return result


def compute_file_sha256(path: Path) -> str:
    with path.open('rb') as file:
        return hashlib.file_digest(file, 'sha256').hexdigest()


def compute_short_hash(value: Any) -> str:
    """20 hexadecimal digits that identify any JSON-serialisable value."""
    return hashlib.sha256(msgspec.json.encode(value)).hexdigest()[:20]
