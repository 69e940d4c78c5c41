"""This package trains in several processes, on one node or on several through a TrainJob."""
