# The paper's recipe, for any backbone: linear resize, group normalisation, a pooled head,
# the multi-task loss with ramp weights, and no augmentation.
_base_ = ['data.py', 'schedule.py', 'runtime.py']

model = dict(
    type='ShapeRegressor',
    normalisation=dict(type='GroupNormalisation'),
    head=dict(type='ShapeHead', loss=dict(type='MultiTaskLoss')),
)
train_dataloader = dict(dataset=dict(reduce='linear'))
