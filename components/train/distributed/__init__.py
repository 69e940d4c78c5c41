"""Training in several processes, on one node or through a TrainJob."""
