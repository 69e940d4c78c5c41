"""A model's versions, and cleaning up around them."""
