"""Turns the ways in which PyTorch names a device into its index, without starting CUDA."""

import torch


def index_of(device: object) -> int:
    """Takes an index, a string such as "cuda:1", a torch.device, or None for the current device."""
    if isinstance(device, str | torch.device):
        chosen = torch.device(device)
        if chosen.type != "cuda":
            raise ValueError(f"Repage manages CUDA devices, and '{device}' is not one.")
        device = chosen.index
    if device is None:
        device = torch.cuda.current_device() if torch.cuda.is_initialized() else 0
    if not isinstance(device, int):
        raise TypeError(f"A device is an index, a string or a torch.device, not {device!r}.")
    if not 0 <= device < torch.cuda.device_count():
        raise ValueError(f"There is no device {device}: PyTorch sees {torch.cuda.device_count()}.")
    return device
