_base_ = '_base_/paper_recipe.py'

model = dict(backbone=dict(type='mmpretrain.ResNet', depth=18), head=dict(in_channels=512))
optim_wrapper = dict(optimizer=dict(lr=1.3e-3))
