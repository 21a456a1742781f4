"""Where a shot's labels come from, and whether a source has changed.

Imported shots store a hash of these states, so a change to their form makes them outdated.
"""

from dataclasses import dataclass
from pathlib import Path

from mmpst.files import PathLike
from mmpst.formats import LabelOptions, is_remote, list_source_files
from mmpst.formats.label_options import DEFAULT_LABEL_OPTIONS
from mmpst.plasma.labels import Labels
from mmpst.shots.labels import read_labels, validate_labels


def get_source_state(source: PathLike) -> tuple:
    if is_remote(source):
        return (source,)
    path = Path(source).resolve()
    stats = (file.stat() for file in list_source_files(path))
    return str(path), *((stat.st_size, stat.st_mtime_ns) for stat in stats)


@dataclass(frozen=True)
class ShotFiles:
    """Files that hold the equilibria of one shot."""

    files: list[PathLike]
    options: LabelOptions = DEFAULT_LABEL_OPTIONS

    def __str__(self) -> str:
        if len(self.files) == 1:
            return str(self.files[0])
        return f'{self.files[0]} and {len(self.files) - 1} more'

    def get_state(self, include_extra: bool) -> list:
        state: list = [get_source_state(source) for source in self.files]
        return state if self.options == DEFAULT_LABEL_OPTIONS else [*state, self.options]

    def read_labels(self, smooth_tips: bool, s3_endpoint: str | None) -> Labels:
        return read_labels(
            *self.files, smooth_tips=smooth_tips, s3_endpoint=s3_endpoint, options=self.options
        )


@dataclass(frozen=True)
class CampaignRows:
    """One shot's rows, not yet validated, of a table of many shots."""

    path: Path
    shot_name: str
    rows: Labels

    def __str__(self) -> str:
        return str(self.path)

    @property
    def files(self) -> list[PathLike]:
        return [self.path]

    def get_state(self, include_extra: bool) -> list:
        """Rows that are added for other shots do not change it."""
        state = [array.tolist() for array in (self.rows.time_s, self.rows.shape, self.rows.ip_a)]
        if include_extra:
            state += [(title, values.tolist()) for title, values in self.rows.extra.items()]
        return state

    def read_labels(self, smooth_tips: bool, s3_endpoint: str | None) -> Labels:
        return validate_labels(f'{self.path}, shot {self.shot_name}', self.rows)


LabelSource = ShotFiles | CampaignRows
