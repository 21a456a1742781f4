"""An MP4 video of each frame, with its boundaries drawn on it and in a cross-section beside it."""

from collections.abc import Generator, Iterable
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

import numpy as np

from mmpst.atomic import atomic_file
from mmpst.errors import require_extra
from mmpst.outputs import FileType, check_output
from mmpst.plasma.card import DataCard
from mmpst.plasma.targets import SHAPE_TARGETS, TargetList
from mmpst.realtime.checks import GOOD, Quality
from mmpst.realtime.shape import Shape
from mmpst.report import colours
from mmpst.report.frame_images import FrameToneMapper
from mmpst.report.geometry import close_curve, compute_view_limits, extract_geometry
from mmpst.report.machine_file import open_limb_projector
from mmpst.report.yuv_canvas import YuvCanvas
from mmpst.shots.folder import Shot

with require_extra('formats', 'a video'):
    import av
    from av.video.reformatter import VideoReformatter

VIDEO_FILE = FileType('video', ('.mp4',))
_HEIGHT, _PANEL_WIDTH, _FRAME_RATE = 360, 320, 25
_REDUCED_SIZE, _MAX_ASPECT_RATIO = 192, 4
_HEADER_HEIGHT, _LIST_WIDTH, _LINE_HEIGHT = 40, 100, 14
_CROSS = 5 * np.array([[-1, -1], [1, 1], [0, 0], [-1, 1], [1, -1]])
# Encoding dominates the run time. A constant quantiser skips the lookahead analysis.
_ENCODER_OPTIONS = dict(preset='ultrafast', qp='30')
# Rendering and encoding evict each other from the CPU's caches, so they alternate in batches.
_BATCH_SIZE = 16


@dataclass(frozen=True)
class OverlayVideoWriter:
    """Raises InputError on construction unless `path` is new or an earlier VIDEO_FILE."""

    path: Path
    shot: Shot
    card: DataCard
    bundle_directory: Path | None = None
    """Where machine.json is looked for first."""

    def __post_init__(self) -> None:
        check_output(self.path, VIDEO_FILE)

    def write_frames(self, shapes: Iterable[Shape]) -> Generator[Shape]:
        """Encodes one frame per shape and yields that shape. The file appears after the last."""
        shot = self.shot
        renderer = _FrameRenderer(shot, self.card, self.bundle_directory)
        labels = shot.get_frame_labels(renderer.targets, self.card.boundary_spec)
        with atomic_file(self.path) as temporary_path, av.open(str(temporary_path), 'w') as file:
            file.metadata['comment'] = VIDEO_FILE.marker
            width = renderer.frame_width + _PANEL_WIDTH
            stream = file.add_stream(
                'libx264', _FRAME_RATE, _ENCODER_OPTIONS, width=width, height=_HEIGHT
            )
            rows = zip(shot.movie.frames(), shapes, labels, shot.time_s, strict=True)
            rendered = ((renderer.render_frame(*row), row[1]) for row in rows)
            for batch in batched(rendered, _BATCH_SIZE, strict=False):
                for array, _ in batch:
                    file.mux(stream.encode(av.VideoFrame.from_ndarray(array, 'yuv420p')))
                yield from (shape for _, shape in batch)
            file.mux(stream.encode())


class _FrameRenderer:
    def __init__(self, shot: Shot, card: DataCard, bundle_directory: Path | None) -> None:
        spec, camera = card.boundary_spec, shot.camera
        # The card's targets without the extra ones, which follow them.
        self.targets = TargetList([*SHAPE_TARGETS, *spec.targets]) if spec else SHAPE_TARGETS
        aspect_ratio = min(camera.width / camera.height, _MAX_ASPECT_RATIO)
        self.frame_width = 2 * max(1, round(_HEIGHT * aspect_ratio / 2))
        self._tone_map, self._scaler = FrameToneMapper(camera, _REDUCED_SIZE), VideoReformatter()
        self._projector = open_limb_projector(bundle_directory, shot)
        self._warning = ', SYNTHETIC model' if card.synthetic else ''
        # A boundary model's topology and gaps are listed in a column on the right.
        plot_width = _PANEL_WIDTH - (_LIST_WIDTH if spec else 0)
        self._list_x = self.frame_width + plot_width + 4
        low, high = compute_view_limits(card)
        scale = min(np.divide((plot_width, _HEIGHT - _HEADER_HEIGHT), high - low))
        self._scale = np.array([scale, -scale])
        centre = self.frame_width + plot_width / 2, (_HEIGHT + _HEADER_HEIGHT) / 2
        self._origin = centre - self._scale * (low + high) / 2
        self._background = YuvCanvas.from_colour(self.frame_width + _PANEL_WIDTH, _HEIGHT, 'white')
        if card.wall:
            wall = self._to_pixels(close_curve(np.array(card.wall)))
            self._background.draw_polyline(wall, colours.WALL)

    def render_frame(
        self, frame: np.ndarray, shape: Shape, label: np.ndarray, time_s: float
    ) -> np.ndarray:
        """In the layout of `YuvCanvas.array`."""
        canvas, is_good = YuvCanvas(self._background.array.copy()), shape.quality is GOOD
        geometries = [extract_geometry(self.targets, label)]
        if shape.quality is not Quality.NO_PLASMA:
            geometries.append(extract_geometry(self.targets, np.array(shape.value_vector)))
        styles = (colours.LABEL, 1), (colours.PREDICTION if is_good else colours.FLAGGED, 2)
        for (outline, x_points, _), style in zip(geometries, styles, strict=False):
            if len(outline):
                canvas.draw_polyline(self._to_pixels(close_curve(outline)), *style)
            for centre in self._to_pixels(x_points):
                canvas.draw_polyline(centre + _CROSS, *style)
        self._draw_texts(canvas, shape, time_s)
        # Pasted last, so that it covers an outline that leaves the cross-section.
        canvas.paste_array(self._scale_frame(frame))
        if self._projector:
            limbs = self._projector.project_outlines([geometry.outline for geometry in geometries])
            colour = colours.PREDICTION_ON_FRAME if is_good else colours.FLAGGED
            styles = (colours.LABEL_ON_FRAME, 1), (colour, 2)
            for points, style in zip(limbs, styles, strict=False):
                canvas.draw_polyline(points * (self.frame_width, _HEIGHT), *style)
        return canvas.array

    def _to_pixels(self, points: np.ndarray) -> np.ndarray:
        return self._origin + self._scale * points

    def _scale_frame(self, frame: np.ndarray) -> np.ndarray:
        image = av.VideoFrame.from_ndarray(self._tone_map(frame), 'gbrp')
        scaled = self._scaler.reformat(image, self.frame_width, _HEIGHT, 'yuv420p', threads=1)
        return scaled.to_ndarray()

    def _draw_texts(self, canvas: YuvCanvas, shape: Shape, time_s: float) -> None:
        x = self.frame_width + 6
        canvas.draw_text(x, 4, f'{time_s:.4f} s: {shape.quality}{self._warning}')
        if shape.quality is Quality.NO_PLASMA:
            return
        canvas.draw_text(x, 18, f'R {shape.R:.3f}  Z {shape.Z:.3f}  a {shape.a:.3f} m; thin: label')
        for index, line in enumerate(_list_topology_and_gaps(shape)):
            canvas.draw_text(self._list_x, _HEADER_HEIGHT + 6 + index * _LINE_HEIGHT, line)


def _list_topology_and_gaps(shape: Shape) -> list[str]:
    if shape.topology is None:
        return []
    gap_lines = [f'{name[:9]:<9}{100 * gap:6.1f}' for name, gap in (shape.gaps or {}).items()]
    return [shape.topology.value, *(['', 'gaps (cm)', *gap_lines] if gap_lines else [])]
