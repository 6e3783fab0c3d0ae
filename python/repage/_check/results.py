"""The JSON that `repage check` and scripts/gpu-checks write. docs/reference/gpu-checks.md describes it."""

import platform
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import repage
from repage import _toolchain
from repage._check import privacy
from repage._doctor.driver import Driver, DriverError
from repage._faults import Fault

FORMAT, VERSION = "repage-gpu-checks", 1
_DRIVER_RELEASE = Path("/proc/driver/nvidia/version")


@dataclass(frozen=True)
class Subject:
    """What is checked."""

    name: str
    simulated: bool
    facts: Mapping[str, Any] = field(default_factory=dict)


SIMULATED = Subject("the simulated device", simulated=True)


def first_gpu() -> Subject:
    try:
        driver = Driver()
        if not driver.device_count():
            raise DriverError("the driver lists none")
        device, cuda = driver.device(0), driver.version()
    except DriverError as error:
        fix = "run `repage doctor` to learn why, or `repage check --rehearse` to try the simulated device"
        raise Fault(f"There is no usable GPU, so nothing was checked ({error}).", fix) from None
    if device.vmm_refusal:
        problem = (
            f"{device.name} has no virtual memory management ({device.vmm_refusal}), so nothing was checked."
        )
        raise Fault(problem, "run `repage doctor` to learn what Repage can do there")
    release = _DRIVER_RELEASE.exists() and re.search(r" (\d+\.[\d.]+) ", _DRIVER_RELEASE.read_text())
    facts = {
        "memory_bytes": device.memory,
        "free_bytes": device.free_memory,
        "capability": device.capability,
        "driver": release[1] if release else None,
        "driver_cuda": ".".join(map(str, cuda)),
    }
    return Subject(f"the GPU ({device.name})", simulated=False, facts=facts)


def document(subject: Subject, checks: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "version": VERSION,
        "device": subject.name,
        "simulated": subject.simulated,
        **subject.facts,
        "repage": repage.__version__,
        "torch": _toolchain.find_torch().version,
        "python": platform.python_version(),
        "checks": privacy.scrubbed(dict(checks)),
    }
