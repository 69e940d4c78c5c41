"""The names of the retraining pipeline's steps, in the order in which they run."""

STEPS = ("snapshot", "split-by-user", "compute-stats", "train", "evaluate", "export")


def memory_setting(step: str) -> str:
    """Returns the spec key that limits the memory of a step's pod."""
    return "cluster.memory" if step == "train" else "cluster.step_memory"
