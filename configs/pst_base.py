# Swin-tiny with PoolFormer blocks in its first stage.
_base_ = '_base_/paper_recipe.py'

model = dict(
    backbone=dict(
        type='PoolformerSwin', width=64, depths=(2, 2, 6, 2), norm='LN', activation='GELU'
    ),
    head=dict(in_channels=512),
)
optim_wrapper = dict(optimizer=dict(lr=4e-4))
