"""The outputs of a model: targets, outline geometry, labels and the data card."""
