# Table 1's t: three consecutive frames in one input.
_base_ = 'pst_tiny_paper.py'

model = dict(backbone=dict(in_channels=9))
train_dataloader = dict(dataset=dict(stack=3))
