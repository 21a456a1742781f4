_base_ = '_base_.py'

backend_config = dict(type='onnxruntime', precision='fp32')
