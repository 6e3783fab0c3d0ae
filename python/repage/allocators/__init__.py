"""Adapters that put other libraries on the allocator that PyTorch uses. None of them needs torch.

There is a module for each library: `onnxruntime`, `cupy` and `numba`. docs/serve.md shows their use.
"""
