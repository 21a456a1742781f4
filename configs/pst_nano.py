# The fastest network at nearly pst_tiny's error: seven convolutions on 64x64 pixels.
_base_ = '_base_/recipe.py'

model = dict(
    # A network this small needs more saturated examples to be accurate on such frames.
    data_preprocessor=dict(augment=dict(gain=5)),
    backbone=dict(type='PlainConvNet'),
    head=dict(in_channels=96, map_side=4),
)
train_dataloader = dict(dataset=dict(size=64))
# Used if the labels have outlines; None keeps the six shape parameters only. See docs/boundary.md.
boundary = dict(gaps=[])
# Adds frames of every shape that the vessel holds; None trains on real frames alone.
warping = dict()
