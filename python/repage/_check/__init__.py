"""`repage check`, less the checks themselves: they need torch, and are in `repage._torch.checks`."""
