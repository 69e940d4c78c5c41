"""Starting from the live model."""
