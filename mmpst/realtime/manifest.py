"""The schema of bundle.json, and the migration of its earlier versions."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from mmpst import __version__
from mmpst.files import compute_file_sha256
from mmpst.plasma.card import DataCard
from mmpst.plasma.targets import SHAPE_TARGETS, TargetList
from mmpst.realtime.checks import QualityThresholds
from mmpst.realtime.graph import OutputLayout, Precision

FORMAT_VERSION = 2


class PrecisionRecord(msgspec.Struct, frozen=True):
    """A precision that passed the checks of export."""

    validation_mae: tuple[float | None, ...]
    """In the layout of the scored targets. None for one that no validation frame has."""
    tolerance: list[float]
    """The largest RMS deviation from the reference outputs, for each column of the output."""


class NamedOutput(msgspec.Struct, frozen=True):
    """The `size` columns from `index` on in the output tensor."""

    name: str
    unit: str
    index: int
    size: int


class Provenance(msgspec.Struct, frozen=True):
    """The origin of a bundle. It holds no path, since bundles are published."""

    model_name: str
    export_date: str
    """In UTC, as YYYY-MM-DD. With no time of day, a repeated export keeps its bundle id."""
    mmpst_version: str
    checkpoint_sha256: str
    epochs_completed: int | None
    """None if the checkpoint does not record it, as for `epochs_planned`."""
    epochs_planned: int | None

    @classmethod
    def from_checkpoint(
        cls,
        checkpoint_path: Path,
        model_name: str,
        epochs_completed: int | None,
        epochs_planned: int | None,
    ) -> Provenance:
        """For an export that runs now."""
        return cls(
            model_name,
            datetime.now(UTC).date().isoformat(),
            __version__,
            compute_file_sha256(checkpoint_path),
            epochs_completed,
            epochs_planned,
        )


class Manifest(msgspec.Struct, frozen=True):
    """`write_bundle_files` fills in `outputs` and `files`."""

    card: DataCard
    thresholds: QualityThresholds
    precisions: dict[Precision, PrecisionRecord]
    rejected_precisions: dict[Precision, str]
    """The reason why export rejected each."""
    provenance: Provenance | None = None
    """None in a bundle of version 1."""
    outputs: tuple[NamedOutput, ...] = ()
    files: dict[str, str] = {}
    """The SHA-256 of each file."""


def list_named_outputs(targets: TargetList) -> tuple[NamedOutput, ...]:
    """The values of each target, then their sigmas, then the in-distribution score."""
    layout = OutputLayout(targets)
    outputs = [
        NamedOutput(
            target.name + suffix,
            target.unit,
            block.start + targets.slices[target.name].start,
            target.size,
        )
        for suffix, block in (('', layout.values), ('_sigma', layout.sigmas))
        for target in targets
    ]
    return (*outputs, NamedOutput('in_distribution_score', '', layout.score_index, 1))


def decode_manifest(content: bytes | msgspec.Raw, version: int) -> Manifest:
    """Migrates an earlier version in memory. Raises msgspec.ValidationError if it is invalid."""
    fields = msgspec.json.decode(content, type=dict[str, Any])
    if version == 1:
        fields = _migrate_version_1(fields)
    manifest = msgspec.convert(fields, Manifest)
    targets = manifest.card.target_list
    if manifest.outputs != list_named_outputs(targets):
        raise msgspec.ValidationError('the outputs do not match the targets of the data card')
    output_size = OutputLayout(targets).size
    if len(manifest.thresholds.sigma_limits) != targets.size or any(
        len(record.tolerance) != output_size for record in manifest.precisions.values()
    ):
        raise msgspec.ValidationError('the thresholds or tolerances do not match the outputs')
    return manifest


def _migrate_version_1(fields: dict[str, Any]) -> dict[str, Any]:
    """Version 1 had the six shape parameters as its only targets, and other key names."""
    fields = _rename_keys(fields, limits='thresholds', left_out='rejected_precisions')
    fields['thresholds'] = _rename_keys(
        msgspec.convert(fields.get('thresholds'), dict[str, Any]),
        max_saturated='max_saturated_fraction',
        wide_sigma='sigma_limits',
    )
    fields['outputs'] = msgspec.to_builtins(list_named_outputs(SHAPE_TARGETS))
    return fields


def _rename_keys(fields: dict[str, Any], **new_names: str) -> dict[str, Any]:
    return {new_names.get(key, key): value for key, value in fields.items()}
