# mmpretrain's Swin at the paper's width and window.
_base_ = '_base_/paper_recipe.py'

model = dict(
    backbone=dict(
        type='mmpretrain.SwinTransformer',
        arch=dict(embed_dims=64, depths=[2, 2, 6, 2], num_heads=[2, 4, 8, 16]),
        img_size=120,
        window_size=5,
        drop_path_rate=0.0,
        pad_small_map=True,
    ),
    head=dict(in_channels=512),
)
optim_wrapper = dict(optimizer=dict(lr=4e-4))
