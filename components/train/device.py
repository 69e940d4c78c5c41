import torch

from ...core.errors import InputError


def choose_device(setting: str, gpus_requested: int) -> torch.device:
    if setting == "cpu" and gpus_requested:
        raise InputError(
            f"The step requested {gpus_requested} GPU(s), but train.device is cpu. Request no "
            "GPUs, or set train.device: auto."
        )
    if setting != "cpu" and torch.cuda.is_available():
        return torch.device("cuda")
    if setting == "cuda" or gpus_requested:
        cause = "no GPU is visible" if torch.version.cuda else "this build of torch has no CUDA"
        raise InputError(
            f"A GPU was requested, but {cause}. Use the CUDA image on a node with a working "
            "driver, or train on the CPU: request no GPUs and set train.device: auto."
        )
    return torch.device("cpu")
