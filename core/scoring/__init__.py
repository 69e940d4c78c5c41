"""The score step's work: checks and publishes the live model's scores, and judges earlier ones."""
