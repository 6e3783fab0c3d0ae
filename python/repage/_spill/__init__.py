"""Moving tensors between the card and host pages: `offload`, `reload` and optimizer state under spill."""
