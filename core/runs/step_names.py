STEPS = ("snapshot", "split-by-user", "compute-stats", "train", "evaluate", "export")


def memory_setting(step: str) -> str:
    """The spec key that limits the memory of a step's pod."""
    return "cluster.memory" if step == "train" else "cluster.step_memory"
