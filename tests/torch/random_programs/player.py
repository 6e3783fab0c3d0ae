"""Carries out a program through PyTorch, with the simulator's test kernels as its work.

Threads take turns, one step at a time, so that a seed gives the same run every time. A block or a graph that
did not fit is left out of the steps that name it.
"""

import collections
import ctypes
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import ordering
import torch
from common import block, runtime
from generator import DEFAULT, EXTERNAL, MAIN_THREAD, NEW_THREAD, POOLED, ROOMY_CARD, WORKERS

from repage import _simulator

NON_BLOCKING = 1  # cudaStreamNonBlocking
runtime.sim_last_rejection.restype = ctypes.c_char_p


def play(program):
    """Counts what the program reached. Raises at the first step that goes wrong."""
    _simulator.set_schedule(program.schedule, program.seed)
    _simulator.set_taken(ROOMY_CARD - program.card)
    player = Player(roomy=program.card == ROOMY_CARD)
    player.run(program.steps)
    # A handle is mapped once when it is created, and again whenever it moves.
    moves = max(0, _simulator.calls("cuMemMap") - _simulator.calls("cuMemCreate"))
    return {**player.reached, "page moves": moves}


@dataclass
class _Block:
    tensor: torch.Tensor
    memory: ordering.Memory
    cache: ordering.Cache | None  # a graph's output has none: its uses stay with the graph's pool
    recorded: set = field(default_factory=set)


@dataclass
class _Graph:
    torch: torch.cuda.CUDAGraph
    memory: ordering.Memory  # its whole pool, which any replay may overwrite
    inputs: list = field(default_factory=list)


@dataclass
class _Capture:
    graph: _Graph
    branches: list
    pool: ordering.Pool = field(default_factory=ordering.Pool)
    blocks: set = field(default_factory=set)


def _external_stream():
    handle = ctypes.c_void_p()
    assert runtime.cudaStreamCreateWithFlags(ctypes.byref(handle), NON_BLOCKING) == 0
    return ordering.Stream(torch.cuda.ExternalStream(handle.value))


def _host_waits():
    counters = _simulator.counters()
    return counters.device_syncs + counters.stream_syncs + counters.event_syncs


class Player:
    def __init__(self, roomy):
        self.roomy, self.reached = roomy, collections.Counter()
        self.streams = {DEFAULT: ordering.Stream(torch.cuda.default_stream())}
        self.streams |= {name: ordering.Stream(torch.cuda.Stream()) for name in POOLED}
        self.streams |= {name: _external_stream() for name in EXTERNAL}
        self.workers = {name: ThreadPoolExecutor(1, initializer=torch.cuda.synchronize) for name in WORKERS}
        for worker in self.workers.values():
            worker.submit(int).result()  # it starts now, and that wait gives it a context
        self.pool, self.blocks, self.graphs, self.capturing = ordering.Pool(), {}, {}, None

    def run(self, steps):
        for step in steps:
            try:
                self.perform(step)
            except Exception as error:
                # A violation may make a call fail too, and says more than that call's error.
                raise AssertionError(f"{step}: {self.fault() or repr(error)}") from error
            assert not self.fault(), f"{step}: {self.fault()}"

    def perform(self, step):
        action = getattr(self, step.action)
        arguments = (*step.arguments, step.inner) if step.inner else step.arguments
        if step.thread == MAIN_THREAD:
            action(*arguments)
        elif step.thread == NEW_THREAD:
            with ThreadPoolExecutor(1) as thread:
                thread.submit(action, *arguments).result()
        else:
            self.workers[step.thread].submit(action, *arguments).result()

    def fault(self):
        if _simulator.violations():
            return f"violation: {_simulator.first_violation()}"
        # The simulator refuses a destroyed stream, where a real driver may crash.
        rejection = runtime.sim_last_rejection().decode()
        return rejection if rejection.endswith("INVALID_HANDLE") else None

    def is_captured(self, stream):
        return self.capturing is not None and stream in self.capturing.branches

    # Blocks

    def tensor_if_it_fits(self, stream, size):
        waits = _host_waits()
        try:
            with torch.cuda.stream(stream.torch):
                tensor = block(size)
        except RuntimeError as error:  # through the two functions it is not an OutOfMemoryError
            if self.roomy or "out of memory" not in str(error):
                raise
            self.reached["refusals"] += 1
            return None
        self.reached["fits after a wait"] += _host_waits() > waits
        return tensor

    def allocate(self, name, owner, size):
        stream = self.streams[owner]
        if (tensor := self.tensor_if_it_fits(stream, size)) is None:
            return
        if self.is_captured(stream):
            self.capturing.blocks.add(name)
        cache = (self.capturing.pool if self.is_captured(stream) else self.pool).cache(stream, size)
        self.blocks[name] = _Block(tensor, cache.take(), cache)

    def free(self, name):
        if (freed := self.blocks.pop(name, None)) and freed.cache:
            freed.cache.give_back(freed.memory, freed.recorded)

    def read(self, name, reader):
        if used := self.blocks.get(name):
            stream = self.streams[reader]
            kernel = self.kernel(_simulator.launch_read, stream, used.tensor)
            if self.is_captured(stream) and name not in self.capturing.blocks:
                self.capturing.graph.inputs.append(used.memory)  # each replay waits for it
                kernel()
            else:
                ordering.launch(stream, kernel, reads=[used.memory])

    def write(self, name, writer):
        if used := self.blocks.get(name):
            stream = self.streams[writer]
            ordering.launch(
                stream, self.kernel(_simulator.launch_write, stream, used.tensor), writes=[used.memory]
            )

    def kernel(self, launch, stream, tensor):
        return lambda: launch(stream.handle, tensor.data_ptr(), tensor.nbytes)

    def record(self, name, user):
        if used := self.blocks.get(name):
            used.tensor.record_stream(self.streams[user].torch)
            used.recorded.add(self.streams[user])
            self.reached["recorded streams"] += 1

    # Streams and waits

    def advance(self, stream, count):
        _simulator.advance(self.streams[stream].handle, count)

    def renew(self, stream):
        """The old stream's work goes on, and its blocks stay live."""
        assert runtime.cudaStreamDestroy(ctypes.c_void_p(self.streams[stream].handle)) == 0
        self.streams[stream] = _external_stream()
        self.reached["destroyed streams"] += 1

    def park(self, stream):
        _simulator.park(self.streams[stream].handle)
        self.streams[stream].torch.record_event()  # only later work is held up
        self.reached["parked streams"] += 1

    def unpark(self, stream):
        _simulator.unpark(self.streams[stream].handle)

    def synchronize(self, stream):
        self.streams[stream].torch.synchronize()

    def empty_cache(self):
        torch.cuda.empty_cache()

    # Graphs

    def capture(self, name, branches, mode, shares_with, steps):
        """`torch.cuda.graph` would wait for the device and empty the cache first, which hides races."""
        first, second = (self.streams[it] for it in branches)
        if not self.make_way_for_the_random_state(first):
            return
        other = self.graphs.get(shares_with)
        graph = _Graph(torch.cuda.CUDAGraph(), other.memory if other else ordering.Memory())
        self.capturing = _Capture(graph, [first, second])
        with torch.cuda.stream(first.torch):
            graph.torch.capture_begin(other.torch.pool() if other else None, capture_error_mode=mode)
            second.torch.wait_stream(first.torch)
            self.run(steps)
            first.torch.wait_stream(second.torch)
            graph.torch.capture_end()
        for output in filter(None, map(self.blocks.get, self.capturing.blocks)):
            output.memory, output.cache = graph.memory, None
        self.graphs[name], self.capturing = graph, None
        self.reached["captures"] += 1

    def make_way_for_the_random_state(self, stream):
        """capture_begin may allocate and write two small tensors, and cannot recover if they do not fit."""
        stream.wait_for(self.pool.cache(stream, 8).uses)
        return None not in [self.tensor_if_it_fits(stream, 8) for _ in range(2)]

    def replay(self, name, on):
        if graph := self.graphs.get(name):
            stream = self.streams[on]
            with torch.cuda.stream(stream.torch):
                ordering.launch(stream, graph.torch.replay, reads=graph.inputs, writes=[graph.memory])
            self.reached["replays"] += 1

    def drop_graph(self, name):
        self.graphs.pop(name, None)
