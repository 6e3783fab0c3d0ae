"""`repage doctor` on simulated machines with each fault."""

import re
import subprocess

import pytest

from repage._doctor.pytorch import has_kernels

CPU_ONLY = {"version": "2.11.0+cpu", "cuda": None}


def troubles(done):
    """The report's warnings and faults, each with its fix on the same line."""
    assert "Traceback" not in done.stderr
    assert done.returncode == ("FAULT" in done.stdout)
    findings = [" ".join(finding.split()) for finding in re.split(r"\n(?=\S)", done.stdout)]
    found = [finding for finding in findings if not finding.startswith("ok ")]
    assert all(" Fix: " in finding for finding in found)
    return found


def test_a_healthy_machine(run_repage):
    done = run_repage("doctor", devices=2)
    assert troubles(done) == []
    for expected in [
        r"Repage +\d+\.\d+\.\d+, default settings",
        r"driver +runs CUDA up to 13\.0",
        r"GPU 1 +.*, 8\.00 GiB, sm_80",
        r"GPU 1 +virtual memory management works",
        r"GPU 1 +host pages work",
        r"torch +2\.\d+\.\d+\S* for CUDA \d+\.\d+",
        r"compiler +\S+",
        r"adapter +serves tensors",
        r"ok +cuBLAS +its workspaces are recognised",
        r"ok +cuDNN +its workspaces are recognised",
    ]:
        assert re.search(expected, done.stdout)


@pytest.mark.parametrize(
    ("device", "expected"),
    [
        (
            {"driver_version": 12080},
            r"FAULT driver It is too old .* Fix: upgrade the driver to 580 .*CUDA 12",
        ),
        (
            {"compute_capability": 61},
            r"FAULT GPU 0 .* no kernels for sm_61, only for .*sm_90.* an older CUDA",
        ),
        ({"devices": 0}, r"FAULT devices .*CUDA_ERROR_NO_DEVICE.* Fix: check CUDA_VISIBLE_DEVICES"),
        ({"vmm": "lying"}, r"warning GPU 0 No virtual memory management \(cuMemCreate"),
    ],
)
def test_one_trouble_with_the_real_torch(device, expected, run_repage):
    (trouble,) = troubles(run_repage("doctor", check=False, **device))
    assert re.match(expected, trouble)


@pytest.mark.parametrize(
    ("torch", "machine", "expected"),
    [
        (CPU_ONLY, {}, r"FAULT torch torch 2.11.0\+cpu is a CPU-only build. Fix: install a CUDA build"),
        ({"version": "2.6.0"}, {}, "FAULT torch torch 2.6.0 is older than 2.8"),
        (CPU_ONLY, {"vmm": "absent"}, "warning GPU 0 No virtual memory management"),
        (CPU_ONLY, {"host_pages": False}, "warning GPU 0 No host pages .* cannot spill"),
        (CPU_ONLY, {"fail": ("cuInit", 1, 803, 1)}, "FAULT devices .* needs a reboot"),
        (
            CPU_ONLY,
            {"fail": ("cuDevicePrimaryCtxRetain", 1, 2, 1)},
            "FAULT GPU 0 .*OUT_OF_MEMORY.* another job",
        ),
    ],
)
def test_troubles_that_need_no_real_torch(torch, machine, expected, fake_torch, run_repage):
    assert re.match(
        expected, troubles(run_repage("doctor", env=fake_torch(**torch), check=False, **machine))[0]
    )


def test_no_driver(tmp_path, run_repage):
    (tmp_path / "libcuda.so.1").touch()  # as in a container with no GPUs; it also hides a real driver
    done = run_repage("doctor", env={"LD_LIBRARY_PATH": tmp_path}, check=False, simulated=False)
    (trouble,) = troubles(done)
    assert re.match("FAULT driver There is no NVIDIA driver.* Fix: install NVIDIA's driver", trouble)
    assert done.stdout.count("its workspaces are recognised") == 2


def test_the_users_settings_do_not_disturb_the_test_of_workspaces(run_repage):
    env = {"REPAGE_CONF": "vmm:off,limit:4MiB", "TORCH_CUDNN_V8_API_DISABLED": 1}
    assert troubles(run_repage("doctor", env=env)) == []


@pytest.fixture
def doctor_with_backtrace(tmp_path, run_repage, child_environment):
    """Runs the doctor with another body for glibc's backtrace(), by which the adapter reads the stack."""

    def run(body):
        source = f"#include <stdlib.h>\nint backtrace(void** frames, int most) {{ {body} }}"
        compiler = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", "libstack.so"]
        subprocess.run(compiler, input=source, text=True, cwd=tmp_path, check=True)
        preloaded = f"{child_environment()['LD_PRELOAD']}:{tmp_path / 'libstack.so'}"
        return troubles(run_repage("doctor", env={"LD_PRELOAD": preloaded}))

    return run


def test_workspaces_that_are_not_recognised(doctor_with_backtrace):
    cublas, cudnn = doctor_with_backtrace("return 0;")  # no names, as in a torch that hides its symbols
    assert re.match(r"warning cuBLAS Its workspaces are not recognised .*repage\.region", cublas)
    assert re.match("warning cuDNN Its workspaces are not recognised .*spill", cudnn)


def test_a_test_of_workspaces_that_breaks_is_not_taken_for_a_pass(doctor_with_backtrace):
    cublas, cudnn = doctor_with_backtrace("_Exit(7);")
    assert re.match(r"warning cuBLAS .* could not be tested \(exit code 7\)", cublas)
    assert re.match(r"warning cuDNN .* could not be tested", cudnn)


def test_several_faults_are_all_reported(fake_torch, run_repage):
    env = {**fake_torch(code="raise OSError('libcudnn is gone')"), "REPAGE_CONF": "spil:1", "CXX": "absent++"}
    settings, compiler, torch = troubles(run_repage("doctor", env=env, check=False))
    assert re.match("FAULT Repage .*spil.* Fix: correct REPAGE_CONF", settings)
    assert compiler.startswith("FAULT compiler CXX names 'absent++'")
    assert torch.startswith("FAULT torch It cannot be imported: OSError: libcudnn is gone")


@pytest.mark.parametrize(
    ("built", "capability", "expected"),
    [
        ("sm_75 sm_80", 89, True),
        ("sm_86", 80, False),
        ("sm_80 sm_90", 120, False),
        ("sm_80 compute_90", 120, True),
        ("compute_90", 86, False),
        ("sm_90a", 90, True),
        ("sm_100a compute_100a", 103, False),
        ("sm_100f", 103, True),
        ("compute_100f", 120, False),
    ],
)
def test_which_kernels_run_where(built, capability, expected):
    assert has_kernels(built.split(), capability) is expected
