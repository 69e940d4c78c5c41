"""An exported model, and scoring files with it."""
