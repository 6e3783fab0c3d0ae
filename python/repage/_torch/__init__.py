"""Everything that needs torch. The rest of the package must work where torch is missing or broken.

Importing `job`, `adapter` or `architectures` does not import torch. They hold or serve hooks, which a command
names without loading torch itself, and which then run inside a child's own `import torch`.
"""
