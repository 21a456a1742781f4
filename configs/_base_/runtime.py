custom_imports = dict(imports=['mmpst.engine'])
default_scope = 'mmpst'
default_hooks = dict(
    checkpoint=dict(type='KeepCheckpointsHook'), logger=dict(type='LoggerHook', interval=50)
)
custom_hooks = [
    dict(type='DataCardHook'),
    dict(type='SyncBuffersHook'),
    dict(type='ProgressHook'),
    dict(type='FiguresHook'),
]
visualizer = dict(type='ShapeVisualizer', vis_backends=[dict(type='LocalVisBackend')])
model_wrapper_cfg = dict(type='mmpst.AnyDeviceDDP')
env_cfg = dict(cudnn_benchmark=True, dist_cfg=dict(backend='nccl'))
randomness = dict(seed=0, diff_rank_seed=True)
