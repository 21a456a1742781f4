# The paper's backbone and loss, with mmpst's recipe.
_base_ = '_base_/recipe.py'

model = dict(
    backbone=dict(type='PoolformerSwin', img_size=80), head=dict(in_channels=256, map_side=3)
)
train_dataloader = dict(dataset=dict(size=80))
# Used if the labels have outlines; None keeps the six shape parameters only. See docs/boundary.md.
boundary = dict(gaps=[])
# Adds frames of every shape that the vessel holds; None trains on real frames alone.
warping = dict()
