# Figure 9, second bar: the multi-task loss, without ramp weights.
_base_ = 'pst_tiny_paper.py'

model = dict(head=dict(loss=dict(ramp_weight=1.0)))
