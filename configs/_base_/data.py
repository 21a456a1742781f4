# State data settings, such as data_root or size, on the training dataset: the validation and test
# datasets inherit them. With no data_root, shots are simulated on first use.
train_dataloader = dict(
    batch_size=32,
    sampler=dict(type='DefaultSampler', shuffle=True),
    dataset=dict(
        type='CCDDataset',
        data_root=None,
        split='train',
        pipeline=[dict(type='LoadReducedFrames'), dict(type='PackShapeInputs')],
    ),
)
val_dataloader = dict(
    batch_size=32,
    sampler=dict(type='DefaultSampler', shuffle=False),
    dataset=dict(type='CCDDataset', split='val'),
)
test_dataloader = dict(
    batch_size=32,
    sampler=dict(type='DefaultSampler', shuffle=False),
    dataset=dict(type='CCDDataset', split='test'),
)
val_cfg = dict(type='InheritingValLoop')
test_cfg = dict(type='InheritingTestLoop')
val_evaluator = dict(type='ShapeMAE')
test_evaluator = dict(type='ShapeMAE')
