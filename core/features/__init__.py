"""From the splits' columns to what a model takes and predicts."""
