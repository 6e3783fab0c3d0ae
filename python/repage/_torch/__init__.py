"""Everything that imports torch. The rest of the package must work where torch is missing or broken.

`adapter` and `job` import torch only inside their functions. `repage run` names the hook in `job` before any
torch is loaded, and that hook, which uses `adapter`, runs in the middle of the job's own `import torch`.
"""
