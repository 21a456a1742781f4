"""The closed loop of the paper's section 3.2, on a simulated plant."""
