from mmpst.datasets.ccd import CCDDataset
from mmpst.datasets.transforms import LoadReducedFrames, PackShapeInputs
from mmpst.datasets.warped import WarpedDataset

__all__ = ['CCDDataset', 'LoadReducedFrames', 'PackShapeInputs', 'WarpedDataset']
