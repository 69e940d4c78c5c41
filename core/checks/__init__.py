"""The data checks, which are the same before training and before scores are published."""
