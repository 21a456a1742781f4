# Figure 9, first bar: the plain sum of the six losses.
_base_ = 'pst_tiny_paper.py'

model = dict(head=dict(loss=dict(learn_weights=False, ramp_weight=1.0)))
