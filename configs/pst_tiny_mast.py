# For FAIR-MAST's wide-angle camera, once docs/own_tokamak.md's command has filled data/mast.
_base_ = 'pst_tiny.py'

# A MAST discharge lasts about half a second, so its ramps are shorter than the paper's 150 ms.
train_dataloader = dict(dataset=dict(data_root='data/mast', ramp_s=0.08))
