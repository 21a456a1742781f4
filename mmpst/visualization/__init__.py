from mmpst.visualization.visualizer import ShapeVisualizer

__all__ = ['ShapeVisualizer']
