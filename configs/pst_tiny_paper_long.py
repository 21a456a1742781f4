# The control for mmpst's recipe: the paper's recipe with the same frame budget.
_base_ = 'pst_tiny_paper.py'

train_cfg = dict(_delete_=True, type='FrameBudgetLoop', frames=500_000)
