"""The scoring pipeline."""
