"""Says what would keep a run from starting or finishing, and how to mend it."""
