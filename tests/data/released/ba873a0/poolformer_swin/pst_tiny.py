custom_hooks = [
    dict(type='DataCardHook'),
    dict(type='SyncBuffersHook'),
    dict(type='ProgressHook'),
    dict(type='FiguresHook'),
]
custom_imports = dict(imports=[
    'mmpst.engine',
])
default_hooks = dict(
    checkpoint=dict(type='KeepCheckpointsHook'),
    logger=dict(interval=50, type='LoggerHook'))
default_scope = 'mmpst'
env_cfg = dict(cudnn_benchmark=True, dist_cfg=dict(backend='nccl'))
init_lr_mult = 0.12
launcher = 'none'
model = dict(
    backbone=dict(
        depths=(
            1,
            2,
            1,
            1,
        ),
        img_size=80,
        mlp_ratio=2,
        type='PoolformerSwin',
        width=8),
    data_preprocessor=dict(
        augment=dict(type='RandomCameraChange'),
        mirror=0.35,
        spoil=dict(type='RandomFault')),
    head=dict(
        doubt=dict(type='DoubtLoss'),
        hidden=16,
        in_channels=64,
        loss=dict(type='MultiTaskLoss'),
        map_side=3,
        type='ShapeHead'),
    normalisation=dict(knee=0.1, type='RootNormalisation'),
    type='ShapeRegressor')
model_wrapper_cfg = dict(type='mmpst.AnyDeviceDDP')
optim_wrapper = dict(
    constructor='FewGroupsConstructor',
    optimizer=dict(
        betas=(
            0.9,
            0.98,
        ),
        fused=True,
        lr=0.002,
        type='MuonAdamW',
        weight_decay=0.15),
    paramwise_cfg=dict(orthogonal_lr_mult=2.5, uncertainty_lr_mult=5),
    type='BFloat16OptimWrapper')
param_scheduler = [
    dict(by_epoch=False, end=60, start_factor=0.02, type='LinearLR'),
    dict(by_epoch=False, eta_min=0, type='CosineAnnealingLR'),
]
randomness = dict(diff_rank_seed=True, seed=0)
test_cfg = dict()
test_dataloader = dict(
    batch_size=32,
    dataset=dict(data_root='shots', size=80, split='test', type='CCDDataset'),
    sampler=dict(shuffle=False, type='DefaultSampler'))
test_evaluator = dict(type='ShapeMAE')
train_cfg = dict(frames=500000, max_epochs=30, type='FrameBudgetLoop')
train_dataloader = dict(
    batch_size=16,
    dataset=dict(data_root='shots', size=80, split='train', type='CCDDataset'),
    sampler=dict(shuffle=True, type='DefaultSampler'))
val_cfg = dict()
val_dataloader = dict(
    batch_size=32,
    dataset=dict(data_root='shots', size=80, split='val', type='CCDDataset'),
    sampler=dict(shuffle=False, type='DefaultSampler'))
val_evaluator = dict(type='ShapeMAE')
work_dir = 'poolformer_swin'
