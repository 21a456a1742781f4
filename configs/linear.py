# The baseline: one linear map from 30x30 RGB pixels.
_base_ = '_base_/paper_recipe.py'

model = dict(backbone=dict(type='PixelGrid'), head=dict(in_channels=3, map_side=30, hidden=0))
optim_wrapper = dict(optimizer=dict(lr=1.3e-3))
