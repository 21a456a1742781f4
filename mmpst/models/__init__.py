from mmpst.models.augmentation import RandomCameraChange
from mmpst.models.convnet import PlainConvNet
from mmpst.models.data_preprocessor import ShapeDataPreprocessor
from mmpst.models.distiller import MGDDistiller
from mmpst.models.fault_injection import RandomFault
from mmpst.models.fleet import FleetRegressor
from mmpst.models.head import ShapeHead
from mmpst.models.losses import BoundaryLoss, DoubtLoss, MultiTaskLoss
from mmpst.models.normalisation import GroupNormalisation, RootNormalisation
from mmpst.models.pixels import PixelGrid
from mmpst.models.poolformer_swin import PoolformerSwin
from mmpst.models.regressor import ShapeRegressor
from mmpst.models.scaling import MinMaxScaling
from mmpst.models.unet import UNet

__all__ = [
    'BoundaryLoss',
    'DoubtLoss',
    'FleetRegressor',
    'GroupNormalisation',
    'MGDDistiller',
    'MinMaxScaling',
    'MultiTaskLoss',
    'PixelGrid',
    'PlainConvNet',
    'PoolformerSwin',
    'RandomCameraChange',
    'RandomFault',
    'RootNormalisation',
    'ShapeDataPreprocessor',
    'ShapeHead',
    'ShapeRegressor',
    'UNet',
]
