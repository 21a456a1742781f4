"""The bundle: a directory with everything that is needed to run a model."""

import functools
import hashlib
import io
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from mmpst.atomic import write_json
from mmpst.camera.stacking import compare_frame_period
from mmpst.errors import InputError
from mmpst.files import PathLike, read_json
from mmpst.outputs import DirectoryType
from mmpst.realtime.boundary_layout import BoundaryLayout
from mmpst.realtime.checks import QualityChecker
from mmpst.realtime.graph import PRECISIONS, Graph, OutputLayout, Precision, get_graph_file_name
from mmpst.realtime.manifest import (
    FORMAT_VERSION,
    Manifest,
    decode_manifest,
    list_named_outputs,
)
from mmpst.realtime.motion.alignment import WallModel
from mmpst.realtime.motion.reference import WallReference

MANIFEST_NAME = 'bundle.json'
REFERENCE_NAME = 'reference.npz'
MACHINE_NAME = 'machine.json'
REFERENCE_FRAMES = 32
MAX_FILE_BYTES = 2**31
BUNDLE_DIRECTORY = DirectoryType(
    'bundle',
    MANIFEST_NAME,
    (REFERENCE_NAME, MACHINE_NAME, 'model*.engine', *map(get_graph_file_name, PRECISIONS)),
)
_WALL_PREFIX = 'wall_'
_HINT = 'copy the bundle again, or export it again'


class Reference(NamedTuple):
    """Reduced frames, their exposures, and the outputs of torch in fp32."""

    image: np.ndarray
    exposure_ms: np.ndarray
    outputs: np.ndarray


class _Version(msgspec.Struct):
    format_version: Annotated[int, msgspec.Meta(ge=1)]


class _Envelope(_Version):
    sha256: str
    """Of the manifest without whitespace."""
    manifest: msgspec.Raw


class Bundle:
    """An opened bundle. Every file is verified against its checksum.

    Attributes:
        id: The start of the manifest's SHA-256, which each record of the service carries.
        layout: The columns of the network's output.
        boundary_layout: Those of the boundary; None if the model does not predict it.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self.manifest, self.id = _read_manifest(self.path)
        self.card = self.manifest.card
        self.layout = OutputLayout(self.card.target_list)
        self.boundary_layout = BoundaryLayout.from_card(self.card)
        names = {REFERENCE_NAME, *map(get_graph_file_name, self.manifest.precisions)}
        self._contents = {name: self._read_file(name) for name in sorted(names)}

    def _read_file(self, name: str) -> bytes:
        path = self.path / name
        if not path.is_file():
            raise InputError(f'{path}: is missing; {_HINT}.')
        content = path.read_bytes() if path.stat().st_size < MAX_FILE_BYTES else b''
        if hashlib.sha256(content).hexdigest() != self.manifest.files.get(name):
            raise InputError(f'{path}: is truncated or edited, as its checksum shows; {_HINT}.')
        return content

    def get_graph(self, precision: Precision) -> Graph:
        if precision not in self.manifest.precisions:
            reason = self.manifest.rejected_precisions.get(precision, 'it was not exported')
            raise InputError(
                f'{self.path}: has no {precision} ({reason}); '
                f'use {" or ".join(self.manifest.precisions)}.'
            )
        onnx = self._contents[get_graph_file_name(precision)]
        return Graph(onnx, precision, self.card.reduction.input_shape, self.layout, self.path)

    @property
    def machine_path(self) -> Path | None:
        """The calibrated machine, which a model that covers the vessel has."""
        path = self.path / MACHINE_NAME
        return path if path.is_file() else None

    @functools.cached_property
    def wall_model(self) -> WallModel | None:
        """None if the bundle has no wall reference, so that it cannot detect a moved camera."""
        with np.load(io.BytesIO(self._contents[REFERENCE_NAME])) as arrays:
            if _WALL_PREFIX + 'template' not in arrays:
                return None
            fields = [arrays[_WALL_PREFIX + name] for name in WallReference._fields]
        reference = WallReference._make(fields)
        if not reference.is_valid(self.card.reduction.size):
            raise InputError(
                f'{self.path / REFERENCE_NAME}: has an invalid wall reference; {_HINT}.'
            )
        return WallModel(reference)

    def create_checker(self) -> QualityChecker:
        return QualityChecker(self.card, self.manifest.thresholds, self.wall_model)

    def check_frame_period(self, period_s: float, source: object) -> None:
        """Raises InputError if the model stacks frames, and `source` has another frame rate."""
        expected_s = self.card.frame_period_s
        if self.card.reduction.stack > 1 and compare_frame_period(period_s, expected_s):
            raise InputError(
                f'{source}: its frames are {1000 * period_s:.3g} ms apart, but {self.path} stacks '
                f'frames that are {1000 * expected_s:.3g} ms apart; set the camera to that frame '
                'rate, or train on frames of this one.'
            )

    def load_reference(self) -> Reference:
        with np.load(io.BytesIO(self._contents[REFERENCE_NAME])) as arrays:
            return Reference(arrays['image'], arrays['exposure_ms'], arrays['answer'])


def open_bundle(bundle: PathLike | Bundle) -> Bundle:
    return bundle if isinstance(bundle, Bundle) else Bundle(bundle)


def _read_manifest(directory: Path) -> tuple[Manifest, str]:
    """Returns the manifest and the bundle id."""
    path = directory / MANIFEST_NAME
    if not path.is_file():
        raise InputError(
            f'{directory}: has no {MANIFEST_NAME}; give a directory from `mmpst export`.'
        )
    version = read_json(path, _Version, _HINT).format_version
    if version > FORMAT_VERSION:
        raise InputError(
            f'{path}: has format {version}, and this mmpst reads up to {FORMAT_VERSION}; '
            'upgrade mmpst.'
        )
    envelope = read_json(path, _Envelope, _HINT)
    if _hash_manifest(envelope.manifest) != envelope.sha256:
        raise InputError(f'{path}: has been edited or damaged; {_HINT}.')
    try:
        return decode_manifest(envelope.manifest, version), envelope.sha256[:16]
    except msgspec.ValidationError as error:
        raise InputError(f'{path}: {error}; {_HINT}.') from None


def _hash_manifest(manifest: bytes | msgspec.Raw) -> str:
    return hashlib.sha256(msgspec.json.format(manifest, indent=-1)).hexdigest()


def write_bundle_files(
    directory: Path,
    manifest: Manifest,
    graphs: list[Graph],
    reference: Reference,
    walls: WallReference | None = None,
) -> None:
    """Fills a temporary `directory`."""
    image, exposure_ms, outputs = reference
    archive = io.BytesIO()
    arrays: dict[str, Any] = dict(
        image=image.astype(np.float16), exposure_ms=exposure_ms, answer=outputs
    )
    if walls:
        arrays |= {_WALL_PREFIX + name: array for name, array in walls._asdict().items()}
    np.savez(archive, **arrays)
    contents = {get_graph_file_name(graph.precision): graph.onnx for graph in graphs}
    contents[REFERENCE_NAME] = archive.getvalue()
    for name, content in contents.items():
        (directory / name).write_bytes(content)
    manifest = msgspec.structs.replace(
        manifest,
        outputs=list_named_outputs(manifest.card.target_list),
        files={name: hashlib.sha256(content).hexdigest() for name, content in contents.items()},
    )
    encoded = msgspec.json.encode(manifest)
    envelope = _Envelope(FORMAT_VERSION, _hash_manifest(encoded), msgspec.Raw(encoded))
    write_json(directory / MANIFEST_NAME, envelope)
