"""With history or cut-offs, split-by-user writes examples that it derives from the logs."""
