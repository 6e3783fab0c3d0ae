"""Unmodified PyTorch, with its own allocator in both modes, runs on the simulated device."""

import json
from pathlib import Path

import pytest

from repage import _simulator

CHECKS = [
    "copies",
    "out_of_memory",
    "out_of_memory_beside_another_process",
    "profile",
    "training",
    "replay_over_freed_memory",
    "missing_wait",
    "green_context",
]


@pytest.fixture(scope="module", params=["native", "expandable"])
def seen(request, run_python):
    expandable = request.param == "expandable"
    # Sharing expandable segments needs pidfd_getfd, which containers often deny.
    checks = CHECKS if expandable else [*CHECKS, "sharing"]
    done = run_python(
        Path(__file__).with_name("pytorch_checks.py"),
        *checks,
        env={"PYTORCH_ALLOC_CONF": f"expandable_segments:{expandable}"},
        devices=2,
        schedule="late",
        collect=1,
    )
    return json.loads(done.stdout)


def test_bytes_travel_between_host_devices_and_processes(seen):
    assert seen["copies"] == [2, [0, 1, 2, 3]]
    assert seen.get("sharing", [0, 2, 4, 6]) == [0, 2, 4, 6]


def test_the_card_has_its_capacity(seen):
    assert "total capacity of 8.00 GiB" in seen["out_of_memory"]


def test_the_error_lists_the_processes_on_the_card(seen):
    assert " is free. Including non-PyTorch memory, this process has " in seen["out_of_memory"]
    assert (
        " is free. Process 4194304 has 1024.00 MiB memory in use."
        " Including non-PyTorch memory, this process has 100.00 MiB memory in use."
    ) in seen["out_of_memory_beside_another_process"]


def test_nvml_says_how_much_room_its_list_of_processes_needs(run_python):
    program = """
        import ctypes
        processes = ctypes.CDLL("libnvidia-ml.so.1").nvmlDeviceGetComputeRunningProcesses
        count = ctypes.c_uint()
        print(processes(ctypes.c_void_p(1), ctypes.byref(count), None), count.value)
        print(processes(ctypes.c_void_p(2), ctypes.byref(count), None))
    """
    assert run_python(program, taken=1).stdout.split() == ["7", "2", "2"]


def test_the_profiler_sees_allocations(seen):
    assert seen["profile"] == 4096


def test_cudnn_benchmark_tries_the_largest_workspace(seen):
    assert seen["training"] >= 256


def test_a_captured_kernel_needs_its_operands_mapped(seen):
    assert seen["replay_over_freed_memory"] == [[0, 1, 2, 3], 0, 1]


def test_copies_on_unordered_streams_race(seen):
    assert seen["missing_wait"] == 1


def test_a_green_context_has_its_own_streams_and_leaves_its_tensors_behind(seen):
    assert seen["green_context"] == [[0, 1, 0, 3], [0, 1, 2, 3], [0, 1, 2, 3]]


def test_an_exported_page_lives_on_in_the_process_that_imported_it(run_python):
    done = run_python(Path(__file__).with_name("export_page.py"), data=True)
    assert done.stdout.split() == ["2097152", "hello", "0"]


def test_a_child_takes_its_faults_from_the_environment(run_python):
    program = "import ctypes; init = ctypes.CDLL('libcuda.so.1').cuInit; print(init(0), init(0), init(0))"
    assert run_python(program, fail=("cuInit", 2, 999, 1)).stdout.split() == ["0", "999", "0"]


def test_an_unknown_setting_is_named():
    with pytest.raises(TypeError, match="'capacty'"):
        _simulator.environment(capacty=1)
