_base_ = '_base_.py'

# With no precision, the bundle gets each that passes its check, and the fastest one runs.
backend_config = dict(type='openvino', precision=None)
