"""Draws data samples, and sends the images to mmengine's visualisation back ends."""

from collections.abc import Sequence

import msgspec
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from mmengine.dist import master_only
from mmengine.visualization import Visualizer
from numpy.typing import ArrayLike

from mmpst.datasets import CCDDataset
from mmpst.plasma.boundary_targets import get_presence_mask
from mmpst.plasma.targets import SHAPE_TARGETS, Target, TargetList
from mmpst.registry import VISUALIZERS
from mmpst.report.figures.boundaries import plot_boundaries
from mmpst.report.figures.traces import plot_traces
from mmpst.structures import ShapeDataSample

_PLOTTED_FRAME_COUNT = 6


@VISUALIZERS.register_module()
class ShapeVisualizer(Visualizer):
    """Draws predicted and labelled boundaries, and the traces of all targets."""

    @master_only
    def add_datasample(
        self,
        name: str,
        image: np.ndarray,
        data_sample: ShapeDataSample | None = None,
        draw_gt: bool = True,
        draw_pred: bool = True,
        show: bool = False,
        wait_time: int = 0,
        step: int = 0,
    ) -> None:
        """Draws the pipeline's (H, W, C) `image` above the boundaries of `data_sample`.

        The targets are those of `dataset_meta`; without it, the six shape parameters.
        """
        targets = SHAPE_TARGETS
        if self.dataset_meta:
            targets = TargetList(msgspec.convert(self.dataset_meta['targets'], list[Target]))

        def get_values(field: str, is_drawn: bool) -> np.ndarray:
            if is_drawn and data_sample is not None and field in data_sample:
                return np.asarray(data_sample.get(field))[None]
            return np.full((1, targets.size), np.nan)

        predicted, labels = get_values('pred_values', draw_pred), get_values('gt_values', draw_gt)
        images = image.transpose(2, 0, 1)[None, -3:]
        figure = plot_boundaries(images, predicted, labels, [''], name, targets=targets)
        self.add_figure(name, figure, step)
        if show:
            self.show(self.get_image(), name, wait_time)

    @master_only
    def add_boundaries(
        self, dataset: CCDDataset, samples: Sequence[ShapeDataSample], title: str, step: int = 0
    ) -> None:
        """Draws the boundaries of a few of `samples`, which are predictions for `dataset`."""
        rows, predicted = _locate_samples(dataset, samples)
        self.add_figure('boundaries', plot_random_boundaries(dataset, predicted, title, rows), step)

    @master_only
    def add_traces(
        self, dataset: CCDDataset, samples: Sequence[ShapeDataSample], title: str, step: int = 0
    ) -> None:
        """Draws every target against time, for the first shot in `samples`."""
        rows, predicted = _locate_samples(dataset, samples)
        shot_index = dataset.shot_index[rows[0]]
        shot, is_in_shot = dataset.shots[shot_index], dataset.shot_index[rows] == shot_index
        rows, predicted = rows[is_in_shot], predicted[is_in_shot]
        figure = plot_traces(
            shot.time_s[dataset.frame_index[rows, -1]],
            dataset.labels[rows],
            np.where(get_presence_mask(dataset.targets, predicted), predicted, np.nan),
            f'{title}: {shot.name}',
            targets=dataset.targets,
            wall=_get_wall(dataset),
        )
        self.add_figure('traces', figure, step)

    @master_only
    def add_figure(self, name: str, figure: Figure, step: int = 0) -> None:
        """Rasterises a matplotlib figure. `get_image` then returns it."""
        canvas = FigureCanvasAgg(figure)
        canvas.draw()
        image = np.asarray(canvas.buffer_rgba())[..., :3]
        self.set_image(image)
        self.add_image(name, image, step)


def plot_random_boundaries(
    dataset: CCDDataset, predicted: np.ndarray, title: str, rows: np.ndarray | None = None
) -> Figure:
    """Plots a few frames, chosen with a fixed seed. `predicted` is for `rows`; by default, all."""
    rows = np.arange(len(dataset)) if rows is None else rows
    chosen = np.sort(np.random.default_rng(0).permutation(len(rows))[:_PLOTTED_FRAME_COUNT])
    images, captions = [], []
    for row in rows[chosen]:
        shot = dataset.shots[dataset.shot_index[row]]
        images.append(dataset.load_inputs(row)[-3:].numpy())
        captions.append(f'{shot.name}, {shot.time_s[dataset.frame_index[row, -1]]:.3f} s')
    labels = dataset.labels[rows[chosen]]
    return plot_boundaries(
        np.stack(images),
        predicted[chosen],
        labels,
        captions,
        title,
        targets=dataset.targets,
        wall=_get_wall(dataset),
    )


def _get_wall(dataset: CCDDataset) -> ArrayLike | None:
    return dataset.boundary_spec.wall if dataset.boundary_spec else None


def _locate_samples(
    dataset: CCDDataset, samples: Sequence[ShapeDataSample]
) -> tuple[np.ndarray, np.ndarray]:
    """The dataset rows of `samples` in ascending order, and the prediction for each."""
    predictions = {(s.shot_index, s.frame_index): s.pred_values.numpy() for s in samples}
    positions = zip(dataset.shot_index.tolist(), dataset.frame_index[:, -1].tolist(), strict=True)
    by_row = {row: predictions[key] for row, key in enumerate(positions) if key in predictions}
    return np.array(list(by_row)), np.array(list(by_row.values()))
