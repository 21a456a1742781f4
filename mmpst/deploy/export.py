"""The export of a checkpoint to a bundle."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mmpst.atomic import atomic_directory
from mmpst.camera.spec import Camera
from mmpst.deploy.accuracy import check_better_than_constant
from mmpst.deploy.parity import PrecisionCheckError, check_fp32, check_precision
from mmpst.deploy.preparation import PreparedModel, prepare_model
from mmpst.deploy.quantisation import convert_to_fp16, quantise_to_int8
from mmpst.deploy.tracing import simplify_graph, trace_module
from mmpst.engine.config import load_config, wrap_config_errors
from mmpst.errors import InputError, summarize_exception
from mmpst.files import PathLike
from mmpst.machine.description import write_machine
from mmpst.models.checkpoint import LoadedCheckpoint, load_checkpoint
from mmpst.outputs import check_output
from mmpst.realtime.bundle import (
    BUNDLE_DIRECTORY,
    MACHINE_NAME,
    Bundle,
    Reference,
    write_bundle_files,
)
from mmpst.realtime.graph import PRECISIONS, Graph, Precision
from mmpst.realtime.manifest import Manifest, PrecisionRecord

_INT8_CALIBRATION_FRAMES = 256


def export_bundle(
    checkpoint: PathLike,
    out: PathLike,
    precision: Precision | None = None,
    camera: Camera | str | None = None,
    data: PathLike | None = None,
    config: PathLike | None = None,
    cfg_options: dict[str, Any] | None = None,
) -> Bundle:
    """Exports a trained model as a bundle, which runs with no training stack.

    Sigmas and quality thresholds are calibrated on the model's training and validation shots, and
    each graph is checked against torch. A warning is logged if the training run did not finish.

    Args:
        checkpoint: A work directory, which stands for its best checkpoint, or a checkpoint file.
        out: The bundle's directory. It must be new, empty, or an earlier bundle.
        precision: 'fp32', 'bf16', 'fp16' or 'int8'. By default, each that adds at most 3% to the
            validation MAE. The bundle always has fp32.
        camera: The same view at another resolution or bit depth, such as '1920x1080:BayerGB8'.
        data: The directory of the training shots, if it has moved.
        config: The training config, needed only for a model with modules of your own.
        cfg_options: Overrides for `config`, such as `{'model.backbone.depth': 34}`.

    Returns:
        The bundle that was written.

    Raises:
        InputError: An argument is invalid, the model is no better than a constant, or the
            requested precision fails its check. `out` is then unchanged.
    """
    check_export_arguments(out, precision)
    prepared = prepare_model(_load_with_config(checkpoint, config, cfg_options), data, camera)
    check_better_than_constant(prepared)
    return write_bundle(prepared, out, precision)


def check_export_arguments(out: PathLike, precision: str | None) -> None:
    if precision is not None and precision not in PRECISIONS:
        raise InputError(f'`precision` is {precision!r}; use one of {", ".join(PRECISIONS)}.')
    check_output(out, BUNDLE_DIRECTORY)


def _load_with_config(
    checkpoint: PathLike, config: PathLike | None, cfg_options: dict[str, Any] | None
) -> LoadedCheckpoint:
    if config is None:
        if cfg_options:
            raise InputError('`cfg_options` has no config to override; also give `config`.')
        return load_checkpoint(checkpoint)
    cfg = load_config(config, cfg_options)
    with wrap_config_errors(config):
        return load_checkpoint(checkpoint, cfg['model'])


def write_bundle(
    prepared: PreparedModel, out: PathLike, precision: Precision | None = None
) -> Bundle:
    """Traces, checks and saves a model of any accuracy."""
    traced = trace_module(prepared.module, prepared.example_inputs)
    return build_checked_graphs(traced, prepared, precision).save_bundle(out)


@dataclass
class CheckedGraphs:
    """The graphs of a model that passed their parity checks, and why the others did not."""

    prepared: PreparedModel
    graphs: list[Graph] = field(default_factory=list)
    records: dict[Precision, PrecisionRecord] = field(default_factory=dict)
    rejected_precisions: dict[Precision, str] = field(default_factory=dict)

    def add_graph(self, graph: Graph) -> None:
        """Raises the error of its parity check if it fails."""
        check_graph = check_fp32 if graph.precision == 'fp32' else check_precision
        self.records[graph.precision] = check_graph(graph, self.prepared)
        self.graphs.append(graph)

    def save_bundle(
        self, out: PathLike, add_files: Callable[[Path], object] | None = None
    ) -> Bundle:
        """Writes atomically. `add_files` gets the complete bundle's temporary directory."""
        prepared, rows = self.prepared, self.prepared.reference_rows
        frames = prepared.validation.select_rows(rows)
        reference = Reference(frames.image, frames.exposure_ms, prepared.validation_outputs[rows])
        manifest = Manifest(
            prepared.card,
            prepared.thresholds,
            self.records,
            self.rejected_precisions,
            prepared.provenance,
        )
        with atomic_directory(out, replace=True) as directory:
            write_bundle_files(directory, manifest, self.graphs, reference, prepared.walls)
            if prepared.machine:
                write_machine(directory / MACHINE_NAME, prepared.machine)
            if add_files:
                add_files(directory)
            # The user may have put a file there since the export started.
            BUNDLE_DIRECTORY.check_replaceable(Path(out))
        return Bundle(out)


def build_checked_graphs(
    traced: bytes, prepared: PreparedModel, precision: Precision | None
) -> CheckedGraphs:
    """fp32 and `precision`; if that is None, every precision that passes its check."""
    checked, fp32 = CheckedGraphs(prepared), build_fp32_graph(traced, prepared)
    checked.add_graph(fp32)
    for candidate in PRECISIONS:
        if candidate == 'fp32' or precision not in (None, candidate):
            continue
        try:
            checked.add_graph(convert_graph(fp32, candidate, prepared))
        except PrecisionCheckError as reason:
            if precision is not None:
                raise InputError(
                    f'{prepared.checkpoint_path}: {precision} is rejected, since {reason}; '
                    'choose another precision.'
                ) from None
            checked.rejected_precisions[candidate] = str(reason)
    return checked


def build_fp32_graph(traced: bytes, prepared: PreparedModel) -> Graph:
    input_shape = prepared.card.reduction.input_shape
    return Graph(simplify_graph(traced), 'fp32', input_shape, prepared.layout)


def convert_graph(fp32: Graph, precision: Precision, prepared: PreparedModel) -> Graph:
    """Raises PrecisionCheckError if the graph cannot be converted."""
    onnx = fp32.onnx
    try:
        if precision == 'fp16':
            onnx = convert_to_fp16(onnx)
        elif precision == 'int8':
            frames = prepared.familiar.subsample(_INT8_CALIBRATION_FRAMES)
            onnx = quantise_to_int8(onnx, frames.image, frames.exposure_ms)
    except Exception as error:  # A user's backbone may contain any operator.
        raise PrecisionCheckError(
            f'the graph cannot be converted: {summarize_exception(error)}'
        ) from None
    return replace(fp32, onnx=onnx, precision=precision)
