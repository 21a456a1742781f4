codebase_config = dict(type='mmpst', task='Regression', module=['mmpst.deploy.codebase'])
# The graph's names, axes and opset are the same for every model, so the task fills them in.
onnx_config = dict(type='onnx')
