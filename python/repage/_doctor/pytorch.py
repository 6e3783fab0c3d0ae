"""Tries torch and the adapter in a child process, so that not even a crash there ends the report."""

import re
import subprocess
import sys
from dataclasses import dataclass

from repage._doctor.architectures import print_architectures
from repage._launch import launcher

_INSTALL = "; import repage; repage.install()"
_ALLOCATE = "; block = torch.empty(1, device='cuda'); assert repage.stats(0)['live_bytes'], 'it is bypassed'"


@dataclass(frozen=True)
class Trial:
    architectures: list[str] | None  # such as sm_80 and compute_90; None if torch could not be imported
    failure: str


def run_trial(install: bool, allocate: bool) -> Trial:
    """Imports torch; then, if asked, installs Repage and allocates a tensor with it."""
    program = "import torch" + (_INSTALL if install else "") + (_ALLOCATE if allocate else "")
    done = subprocess.run(
        [sys.executable, "-c", program],
        env=launcher.environment(print_architectures),
        capture_output=True,
        text=True,
        errors="replace",
    )
    found = re.search(r"^architectures (.*)$", done.stdout, re.MULTILINE)
    last_words = done.stderr.strip().rpartition("\n")[2] or f"exit code {done.returncode}"
    return Trial(found[1].split() if found else None, last_words if done.returncode else "")


def has_kernels(architectures: list[str], capability: int) -> bool:
    """Machine code runs on later minor versions, PTX on any later GPU, and either marked `a` on just one."""
    for kind, number, variant in re.findall(r"(sm|compute)_(\d+)([af]?)", " ".join(architectures)):
        built = int(number)
        same_family = built // 10 == capability // 10
        portable = same_family or (kind == "compute" and not variant)
        if built == capability or (built < capability and portable and variant != "a"):
            return True
    return False
