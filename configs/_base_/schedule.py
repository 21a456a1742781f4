optim_wrapper = dict(
    type='BFloat16OptimWrapper',
    constructor='FewGroupsConstructor',
    optimizer=dict(type='AdamW', lr=2e-3, betas=(0.9, 0.98), weight_decay=0.05, fused=True),
    # Equation 3's c must fall from 1 to about 0.1 early in a short schedule.
    paramwise_cfg=dict(uncertainty_lr_mult=5),
)
param_scheduler = [
    dict(type='LinearLR', start_factor=0.02, by_epoch=False, end=60),
    dict(type='CosineAnnealingLR', eta_min=0, by_epoch=False),
]
train_cfg = dict(by_epoch=True, max_epochs=7, val_interval=1)
