"""The parts from which tasks build their metrics, as functions that the bootstrap can resample."""
