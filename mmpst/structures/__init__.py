from mmpst.structures.data_sample import ShapeDataSample

__all__ = ['ShapeDataSample']
