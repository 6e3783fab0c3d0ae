"""Using Repage as PyTorch's allocator: installing the compiled adapter, and calling it."""
