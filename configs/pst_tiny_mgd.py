# The paper's final model: PST-tiny, distilled from a trained pst_base.
_base_ = 'pst_tiny_paper.py'

model = dict(distiller=dict(type='MGDDistiller', teacher='work_dirs/pst_base'))
