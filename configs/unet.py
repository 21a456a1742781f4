_base_ = '_base_/paper_recipe.py'

model = dict(backbone=dict(type='UNet', width=16), head=dict(in_channels=16))
optim_wrapper = dict(optimizer=dict(lr=4e-3))
