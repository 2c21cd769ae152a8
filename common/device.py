"""Device selection."""

import torch

from common.errors import InputError


def select_device(name: str | torch.device) -> torch.device:
    """Resolve `auto` to an NVIDIA GPU if there is one, and otherwise to the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if str(name).startswith("cuda") and not torch.cuda.is_available():
        raise InputError("A GPU was requested, but torch finds none.")
    return torch.device(name)
