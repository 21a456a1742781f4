# mmpst's recipe, for any backbone. docs/zoo.md explains each part.
_base_ = ['data.py', 'schedule.py', 'runtime.py']

model = dict(
    type='ShapeRegressor',
    data_preprocessor=dict(
        mirror=0.35,
        fault_injection=dict(type='RandomFault'),
        augment=dict(type='RandomCameraChange'),
    ),
    normalisation=dict(type='RootNormalisation', knee=0.1),
    head=dict(
        type='ShapeHead', loss=dict(type='MultiTaskLoss'), loss_uncertainty=dict(type='DoubtLoss')
    ),
)
train_dataloader = dict(batch_size=64)
optim_wrapper = dict(
    optimizer=dict(type='MuonAdamW', weight_decay=0.15), paramwise_cfg=dict(orthogonal_lr_mult=2.5)
)
train_cfg = dict(_delete_=True, type='FrameBudgetLoop', frames=500_000)
# Multiplies the learning rate under --init. The full rate would erase the initial weights.
init_lr_mult = 0.12
