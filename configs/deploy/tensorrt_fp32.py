_base_ = '_base_.py'

backend_config = dict(type='tensorrt', precision='fp32')
