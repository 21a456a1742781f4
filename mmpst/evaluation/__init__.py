from mmpst.evaluation.shape_mae import PredictionCollector, ShapeMAE

__all__ = ['PredictionCollector', 'ShapeMAE']
