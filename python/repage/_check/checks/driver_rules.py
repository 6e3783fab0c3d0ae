"""The driver's rules. Those that Repage relies on are asserted.

CUDA's documentation leaves the `open_` ones open, so their figure is the driver's answer, and either
answer passes. The simulator answers as an H100 did, and refuses what none was asked.
"""

import ctypes
import functools
import itertools
from collections.abc import Callable
from typing import Any

import torch

from repage._check import forks
from repage._check.checks.support.common import LONG_KERNEL_CYCLES, MIB, needs_host_pages, outlasts_a_kernel
from repage._check.checks.support.driver import HOST_NUMA, NON_BLOCKING, Driver, answer
from repage._check.checks.support.tensors import block, holds, pattern
from repage._check.forks import Skip


def _round_trip(
    driver: Driver, write_at: int, read_at: int, size: int, between: Callable[[], Any] = lambda: None
) -> None:
    stream, source, result = torch.cuda.current_stream(), pattern(size, 1).cuda(), block(size)
    driver.copy(write_at, source.data_ptr(), size, stream)
    between()
    driver.copy(result.data_ptr(), read_at, size, stream)
    assert holds(result, 1)


def _mapped(driver: Driver, hosts: list[bool]) -> tuple[int, int]:
    """The address and size of a row of pages, each on the host or on the device."""
    page = driver.page
    size, address = len(hosts) * page, driver.reserve(len(hosts) * page)
    for place, host in enumerate(hosts):
        driver.map(address + place * page, page, driver.create(page, host))
    driver.set_access(address, size)
    return address, size


def _side_by_side(driver: Driver, hosts: list[bool]) -> None:
    address, size = _mapped(driver, hosts)
    copied = driver.page if any(hosts) else size  # Repage copies no range that has both kinds of page
    for start in range(address, address + size, copied):
        _round_trip(driver, start, start, copied)
    driver.unmap(address, size)


def one_call_spans_several_handles() -> None:
    _side_by_side(Driver(), [False] * 3)


def host_pages_stand_beside_device_pages() -> None:
    needs_host_pages()
    _side_by_side(Driver(), [False, True, False])


def _copy_a_mixed_range(host_first: bool, other_end: str, writing: bool) -> str:
    driver = Driver()
    address, size = _mapped(driver, [host_first, not host_first])
    other, stream = block(size, other_end), torch.cuda.current_stream()
    to, source = (address, other.data_ptr()) if writing else (other.data_ptr(), address)
    found = answer(lambda: driver.call("cuMemcpyAsync", to, source, size, stream.cuda_stream))
    stream.synchronize()
    return found


def open_copying_a_range_of_host_and_device_pages() -> dict[str, str]:
    """Repage never lets a program do this, since the checks that did so died on an H100."""
    needs_host_pages()
    answers = {}
    for host_first, other_end, writing in itertools.product((False, True), ("cpu", "cuda"), (True, False)):
        outcome = forks.in_a_fork(functools.partial(_copy_a_mixed_range, host_first, other_end, writing))
        case = f"{'host' if host_first else 'device'} first, {'from' if writing else 'to'} {other_end}"
        answers[case] = outcome.get("value") or outcome["error"]
    return answers


def the_cpu_reads_host_pages_after_a_grant() -> None:
    needs_host_pages()
    driver = Driver()
    size, stream = driver.page, torch.cuda.current_stream()
    address, source = driver.show(driver.create(size, host=True), size), pattern(size, 1).cuda()
    driver.set_access(address, size, HOST_NUMA)
    driver.copy(address, source.data_ptr(), size, stream)
    stream.synchronize()
    assert holds(torch.frombuffer(bytearray(ctypes.string_at(address, size)), dtype=torch.uint8), 1)


def a_released_handle_lasts_while_it_is_mapped() -> None:
    driver = Driver()
    handle = driver.create(driver.page)
    address = driver.show(handle, driver.page)
    _round_trip(driver, address, address, driver.page, between=lambda: driver.release(handle))


def a_page_is_mapped_again_while_work_on_its_old_address_is_queued() -> dict[str, Any]:
    driver = Driver()
    size, stream = driver.page, torch.cuda.current_stream()
    handle, first, second = driver.create(size), pattern(size, 1).cuda(), pattern(size, 2).cuda()
    old, results = driver.show(handle, size), [block(size), block(size)]
    torch.cuda._sleep(LONG_KERNEL_CYCLES)
    driver.copy(old, first.data_ptr(), size, stream)
    driver.copy(results[0].data_ptr(), old, size, stream)
    new = driver.show(handle, size)
    waited = stream.query()
    driver.copy(new, second.data_ptr(), size, stream)
    stream.synchronize()
    driver.unmap(old, size)
    driver.copy(results[1].data_ptr(), new, size, stream)
    assert holds(results[0], 1) and holds(results[1], 2)
    return {"mapping_waited_for_the_kernel": waited}


def a_stream_has_a_new_id_even_with_an_old_handle() -> dict[str, Any]:
    driver, handles, ids = Driver(), set(), []
    for _ in range(100):
        handle = driver.result("cuStreamCreate", NON_BLOCKING)
        handles.add(handle)
        ids.append(driver.stream_id(handle))
        driver.call("cuStreamDestroy_v2", handle)
    assert len(set(ids)) == len(ids)
    if len(handles) == len(ids):
        raise Skip("needs a stream handle to come back, and none did")
    return {"streams": len(ids), "handles": len(handles)}


def _free_of_device_memory(driver: Driver) -> Callable[[], None]:
    address = driver.result("cuMemAlloc_v2", 2 * MIB)
    return lambda: driver.call("cuMemFree_v2", address)


def _free_of_pinned_memory(driver: Driver) -> Callable[[], None]:
    address = driver.result("cuMemHostAlloc", 64, 0)
    return lambda: driver.call("cuMemFreeHost", address)


def _waits_for_a_kernel(free: Callable[[], Any]) -> None:
    stream = torch.cuda.Stream()  # PyTorch's streams are non-blocking
    assert outlasts_a_kernel(free, stream), "the free returned while the kernel ran"


def freeing_device_memory_waits_for_other_streams() -> None:
    _waits_for_a_kernel(_free_of_device_memory(Driver()))


def freeing_pinned_memory_waits_for_other_streams() -> None:
    _waits_for_a_kernel(_free_of_pinned_memory(Driver()))


def both_frees_wait_for_a_host_function() -> None:
    """Repage tests its first frees against one, and would otherwise turn to cuCtxSynchronize."""
    driver, stream = Driver(), torch.cuda.Stream()
    for free in (_free_of_device_memory(driver), _free_of_pinned_memory(driver)):
        driver.call("cuLaunchHostFunc", stream.cuda_stream, ctypes.CDLL(None).usleep, 100_000)
        free()
        assert stream.query(), "the free returned while the host function ran"


def open_legacy_ipc_of_paged_memory() -> str:
    driver = Driver()
    address = driver.show(driver.create(driver.page), driver.page)
    return answer(lambda: driver.call("cuIpcGetMemHandle", ctypes.create_string_buffer(64), address))


def _during_a_capture(action: Callable[[], Any], mode: str) -> str:
    """The driver's answer, and whether the capture survived it."""
    source, graph = pattern(4096, 1).cuda(), torch.cuda.CUDAGraph()
    result = block(4096)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin(capture_error_mode=mode)
        result.copy_(source)
        found = answer(action)
        try:
            graph.capture_end()
        except RuntimeError:
            return f"{found}; the capture failed"
    graph.replay()
    assert holds(result, 1)
    return found


def pages_are_mapped_in_a_relaxed_capture() -> None:
    driver = Driver()
    found = _during_a_capture(lambda: driver.show(driver.create(driver.page), driver.page), "relaxed")
    assert found == "works", found


def _waits_and_spares_a_capture(prepare_free: Callable[[Driver], Any]) -> None:
    driver = Driver()
    free = prepare_free(driver)
    torch.cuda._sleep(1)  # loads the kernel before the capture
    found = _during_a_capture(
        lambda: driver.in_a_relaxed_thread(lambda: _waits_for_a_kernel(free)), "thread_local"
    )
    assert found == "works", found


def a_relaxed_free_of_device_memory_spares_the_capture_of_another_thread() -> None:
    _waits_and_spares_a_capture(_free_of_device_memory)


def a_relaxed_free_of_pinned_memory_spares_the_capture_of_another_thread() -> None:
    _waits_and_spares_a_capture(_free_of_pinned_memory)


def open_asking_a_capturing_stream_for_its_id() -> str:
    driver = Driver()
    return _during_a_capture(lambda: driver.stream_id(torch.cuda.current_stream().cuda_stream), "relaxed")


def open_mapping_in_a_strict_capture() -> str:
    driver = Driver()
    return _during_a_capture(lambda: driver.show(driver.create(driver.page), driver.page), "global")


def open_unmapping_in_a_capture() -> str:
    driver = Driver()
    address = driver.show(driver.create(driver.page), driver.page)
    return _during_a_capture(lambda: driver.unmap(address, driver.page), "relaxed")


def open_mapping_a_prefix_of_a_handle() -> str:
    driver = Driver()
    handle = driver.create(2 * driver.page)
    return answer(lambda: driver.show(handle, driver.page))


def open_mapping_across_two_reservations() -> str:
    driver = Driver()
    half = 256 * driver.page  # small reservations are rounded up, and so are seldom adjacent
    start = driver.reserve(2 * half)
    driver.call("cuMemAddressFree", start, 2 * half)
    lower, upper = sorted([driver.reserve(half, at=start), driver.reserve(half, at=start + half)])
    if upper != lower + half:
        raise Skip("needs adjacent reservations, which the driver did not give")
    handle = driver.create(2 * driver.page)
    return answer(lambda: driver.map(upper - driver.page, 2 * driver.page, handle))
