# PST-tiny as the paper trains it, before distillation.
_base_ = '_base_/paper_recipe.py'

model = dict(backbone=dict(type='PoolformerSwin'), head=dict(in_channels=256))
optim_wrapper = dict(optimizer=dict(lr=1.3e-3))
