"""The benchmarks behind every published figure: speed, trust, and the model zoo."""
