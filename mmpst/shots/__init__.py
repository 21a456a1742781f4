"""Shot directories and data directories: reading, writing, importing and inspecting them."""
