"""The interface of every back end."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from mmpst.realtime.graph import Graph


class BackendUnavailableError(Exception):
    """The back end cannot run the graph here, as when its library or hardware is absent."""


class BackendFailedError(BackendUnavailableError):
    """Library and hardware are present, but loading or running failed, or the outputs are wrong."""


class Backend(ABC):
    """Runs a graph on one thread. Write into `image` and `exposure_ms`, then call `run`."""

    name: ClassVar[str]

    def __init__(self, graph: Graph, batch: int) -> None:
        self.precision = graph.precision
        self.image = self._allocate_array((batch, *graph.input_shape))
        self.exposure_ms = self._allocate_array((batch, 1))
        self._output = self._allocate_array((batch, graph.layout.size))
        self.exposure_ms[:] = 1

    def __str__(self) -> str:
        return f'{self.name} {self.precision}'

    def _allocate_array(self, shape: tuple[int, ...]) -> np.ndarray:
        return np.zeros(shape, np.float32)

    @staticmethod
    @abstractmethod
    def describe_library() -> str:
        """The library's name and version, for messages."""

    @abstractmethod
    def run(self) -> np.ndarray:
        """Returns (batch, layout.size), in memory that the next run overwrites."""

    def infer(self, image: np.ndarray, exposure_ms: np.ndarray) -> np.ndarray:
        """Runs any number of reduced frames, a batch at a time."""
        batch_size, output_size = self._output.shape
        outputs = np.empty((len(image), output_size), np.float32)
        for start in range(0, len(image), batch_size):
            rows = slice(start, start + batch_size)
            row_count = len(outputs[rows])
            self.image[:row_count] = image[rows]
            self.exposure_ms[:row_count] = exposure_ms[rows]
            outputs[rows] = self.run()[:row_count]
        return outputs
