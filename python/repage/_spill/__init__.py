"""Moving tensors between the card and host pages: the pager, `offload` and `reload`."""
