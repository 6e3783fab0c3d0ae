"""The doctor's checks, in the order of its report."""

import ctypes
import os
import subprocess
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Literal, NamedTuple

from repage import _build, _paths, _settings, _toolchain
from repage._doctor import pytorch, workspaces
from repage._doctor.driver import NO_DEVICE, Device, Driver, DriverError
from repage._faults import Fault
from repage._toolchain import Torch
from repage._units import format_bytes

_DRIVER_FOR_CUDA = {12: "525", 13: "580"}  # the oldest NVIDIA driver series that runs each
_INSTALL_DRIVER = (
    "install NVIDIA's driver; in a container, pass the GPUs in (docker run --gpus all). "
    "With no GPU, try `repage run --simulate 24GiB`"
)
_TORCH_SITE = "(see pytorch.org)"
# For each library: what goes wrong if its workspaces are taken for tensors, and how to avoid that.
_UNRECOGNISED = {
    "cuBLAS": (
        "one that is made in a repage.region() sleeps with it, and matrix products then crash",
        "run a matrix product on each thread and stream before entering a region",
    ),
    "cuDNN": (
        "on a full card they spill to the host, which makes convolutions slow",
        "leave spill off for convolutions",
    ),
}


class Finding(NamedTuple):
    level: Literal["ok", "warning", "FAULT"]  # after a warning Repage still runs, but cannot do everything
    topic: str
    text: str
    fix: str = ""


def findings() -> Iterator[Finding]:
    yield _repage()
    driver_cuda, devices = yield from _driver()
    try:
        torch = _toolchain.find_torch()
    except Fault as fault:
        yield Finding("FAULT", "torch", fault.problem, fault.fix)
        yield _compiler(needed=True)
        return
    yield Finding("ok", "torch", f"{torch.version} for CUDA {torch.cuda}, in {torch.root}")
    # Within a major version, CUDA runs on older drivers too.
    too_old = 0 < driver_cuda < torch.cuda_major
    if too_old:
        yield _driver_too_old(torch, driver_cuda)
    yield from _adapter(torch, [] if too_old else devices)


def _repage() -> Finding:
    try:
        _settings.check()
    except Fault as fault:
        return Finding("FAULT", "Repage", fault.problem, fault.fix or "correct REPAGE_CONF, or unset it")
    version = ctypes.CFUNCTYPE(ctypes.c_char_p)(("repage_version", ctypes.CDLL(str(_paths.library()))))
    return Finding(
        "ok", "Repage", f"{version().decode()}, {os.environ.get('REPAGE_CONF') or 'default settings'}"
    )


def _driver() -> Generator[Finding, None, tuple[int, list[Device]]]:
    """Returns the driver's major CUDA version, or 0, and the devices that answered."""
    try:
        driver = Driver()
        major, minor = driver.version()
    except DriverError as error:
        yield Finding("FAULT", "driver", f"There is no NVIDIA driver: {error}.", _INSTALL_DRIVER)
        return 0, []
    yield Finding("ok", "driver", f"runs CUDA up to {major}.{minor}")
    try:
        count = driver.device_count()
    except DriverError as error:
        fix = "see what nvidia-smi says; a driver that was upgraded needs a reboot"
        if error.code == NO_DEVICE:
            fix = "check CUDA_VISIBLE_DEVICES; in a container, pass the GPUs in (docker run --gpus all)"
        yield Finding("FAULT", "devices", f"No GPU can be used: {error}.", fix)
        return major, []
    devices = []
    for index in range(count):
        try:
            devices.append(driver.device(index))
            yield from _device(devices[-1])
        except DriverError as error:
            yield Finding(
                "FAULT", f"GPU {index}", f"{error}.", "see in nvidia-smi whether another job holds it"
            )
    return major, devices


def _device(device: Device) -> Iterator[Finding]:
    topic = f"GPU {device.index}"
    yield Finding("ok", topic, f"{device.name}, {format_bytes(device.memory)}, sm_{device.capability}")
    if device.vmm_refusal:
        text = f"No virtual memory management ({device.vmm_refusal}): Repage runs, but cannot move pages."
        yield Finding("warning", topic, text, "on a vGPU, have unified memory enabled, or use a whole GPU")
        return
    yield Finding("ok", topic, "virtual memory management works")
    if device.host_page_refusal:
        text = f"No host pages ({device.host_page_refusal}): Repage cannot spill."
        yield Finding("warning", topic, text, "use a Linux driver for CUDA 12.2 or later, outside WSL")
    else:
        yield Finding("ok", topic, "host pages work, so it can spill")


def _driver_too_old(torch: Torch, driver_cuda: int) -> Finding:
    series = _DRIVER_FOR_CUDA.get(torch.cuda_major, f"one for CUDA {torch.cuda_major}")
    fix = f"upgrade the driver to {series} or later"
    if driver_cuda in _DRIVER_FOR_CUDA:  # no supported torch is built for an older CUDA
        fix += f", or install torch for CUDA {driver_cuda} {_TORCH_SITE}"
    problem = f"It is too old for this torch, which needs CUDA {torch.cuda_major}."
    return Finding("FAULT", "driver", problem, fix)


def _compiler(needed: bool) -> Finding:
    try:
        command = _toolchain.find_compiler()
    except Fault as fault:
        if needed:
            return Finding("FAULT", "compiler", fault.problem, fault.fix)
        return Finding("ok", "compiler", "none, and none is needed until torch or Repage changes")
    banner = subprocess.run([*command, "--version"], capture_output=True, text=True, errors="replace").stdout
    return Finding("ok", "compiler", banner.partition("\n")[0] or command[0])


def _adapter(torch: Torch, devices: list[Device]) -> Iterator[Finding]:
    try:
        adapter = _build.adapter()
    except Fault as fault:
        yield (compiler := _compiler(needed=True))
        if compiler.level == "ok":
            yield Finding("FAULT", "adapter", fault.problem, fault.fix)
        adapter = None
    else:
        yield _compiler(needed=False)
    install = adapter is not None and _repage().level == "ok"
    with ThreadPoolExecutor() as beside:  # each trial spends some seconds importing torch
        workspace_trial = beside.submit(workspaces.run_trial) if install else None
        trial = pytorch.run_trial(install, allocate=install and bool(devices))
    if trial.architectures is None:
        yield Finding("FAULT", "torch", f"It cannot be imported: {trial.failure}", "reinstall torch")
        return
    for device in devices:
        if not pytorch.has_kernels(trial.architectures, device.capability):
            yield _no_kernels(torch, device, trial.architectures)
    if trial.failure:
        fix = f"put right any fault above; failing that, delete {_paths.cache()} and run `repage build`"
        yield Finding("FAULT", "adapter", f"It does not work: {trial.failure}", fix)
    elif workspace_trial:
        yield Finding("ok", "adapter", f"{'serves tensors' if devices else 'loads'}, from {adapter}")
        yield from _workspaces(workspace_trial.result())


def _workspaces(trial: workspaces.Trial) -> Iterator[Finding]:
    for library, (harm, precaution) in _UNRECOGNISED.items():
        fix = f"use a version of torch that docs/reference/install.md lists, or {precaution}"
        if library not in trial.recognised:
            text = f"Whether its workspaces are recognised could not be tested ({trial.failure})."
            yield Finding("warning", library, text, fix)
        elif trial.recognised[library]:
            yield Finding("ok", library, "its workspaces are recognised")
        else:
            yield Finding(
                "warning", library, f"Its workspaces are not recognised in this torch: {harm}.", fix
            )


def _no_kernels(torch: Torch, device: Device, architectures: list[str]) -> Finding:
    too_new = any(pytorch.has_kernels(architectures, older) for older in range(device.capability))
    built = " ".join(architectures)
    return Finding(
        "FAULT",
        f"GPU {device.index}",
        f"torch {torch.version} has no kernels for sm_{device.capability}, only for {built}.",
        f"install torch for {'a newer' if too_new else 'an older'} CUDA than {torch.cuda} {_TORCH_SITE}",
    )
