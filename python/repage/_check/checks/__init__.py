"""The checks of `repage check`. docs/reference/gpu-checks.md describes them.

Each public function of a module here is a check, and is found without being listed. It runs in a process
that has neither installed Repage nor started CUDA. It fails by raising, skips by raising `Skip`, and what it
returns are its figures, which must suit JSON and hold no path or host name. `support.rehearsal` says how it
runs on the simulated device.
"""
