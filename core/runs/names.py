STEPS = ("snapshot", "split-by-user", "compute-stats", "train", "evaluate", "export")
