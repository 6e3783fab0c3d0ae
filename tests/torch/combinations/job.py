"""A job that uses Repage's features in a random order, and knows what each of its tensors must hold."""

import collections
import contextlib
import gc
import random
import sys
import time
import warnings
from dataclasses import dataclass

import promises
import torch
from promises import CARD, MIB, is_backed, is_on_host

import repage
from repage import _simulator
from repage._check.checks.support.tensors import block

STEPS = 70
TAGS = ("actor", "critic")
EDGE = 4096  # the bytes at each end of a tensor that hold its mark


@dataclass(eq=False)
class Marked:
    """A tensor with a mark at each end. The far end is kept as a view, which must follow a move."""

    tensor: torch.Tensor
    tag: str | None
    born: int
    from_a_graph: bool = False
    mark: int | None = None  # None while its contents are undefined

    def __post_init__(self):
        self.tail = self.tensor.view(torch.uint8)[-EDGE:]

    def ends(self):
        return self.tensor.view(torch.uint8)[:EDGE], self.tail

    def write(self, mark):
        self.mark = mark
        for end in self.ends():
            end.copy_(torch.full((EDGE,), mark, dtype=torch.uint8))

    def check(self):
        assert self.tail.data_ptr() + EDGE == self.tensor.data_ptr() + self.tensor.nbytes
        for end in self.ends() if self.mark is not None else ():
            assert end.cpu().unique().tolist() == [self.mark]


@dataclass(eq=False)
class Graph:
    """Copies `source` to `result`, through a temporary."""

    graph: torch.cuda.CUDAGraph
    source: Marked
    result: Marked


class Job:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.limits = promises.Limits()
        self.tensors, self.graphs, self.asleep, self.entered = [], [], set(), set()
        self.optimizer = None
        self.clock = 0
        self.reached = collections.Counter()

    def step(self):
        weights = {
            self.allocate: 8,
            self.free: 3,
            self.sleep: 2,
            self.wake: 3,
            self.offload: 2,
            self.reload: 1,
            self.capture: 2,
            self.replay: 2,
            self.drop_graph: 1,
            self.train: 3,
            self.configure: 3,
            self.set_fraction: 1,
            self.idle: 1,
            torch.cuda.empty_cache: 1,
        }
        (action,) = self.chance.choices(list(weights), list(weights.values()))
        self.clock += 1
        print(f"\n{self.clock} {action.__name__}", end=" ", file=sys.stderr)
        newest_graph = max((it.result.born for it in self.graphs), default=0)
        may_move = action in (self.offload, self.reload)
        fixed = {it: it.tensor.data_ptr() for it in self.tensors if not may_move or it.born <= newest_graph}
        with promises.growth_stays_within(self.limits):
            action()
        for marked in self.awake():
            if marked.from_a_graph and all(it.result is not marked for it in self.graphs):
                marked.tag = None  # an output that outlives its graph no longer sleeps
        assert all(it.tensor.data_ptr() == address for it, address in fixed.items())
        promises.check_statistics(sum(it.tensor.nbytes for it in self.awake()))
        for marked in self.awake():
            marked.check()

    def finish(self):
        self.tensors.clear()
        self.graphs.clear()
        self.optimizer = None
        gc.collect()
        repage.configure("limit:none,release_after:off")
        torch.cuda.set_per_process_memory_fraction(1.0)
        for tag in self.entered:
            repage.wake(tag)
        promises.check_nothing_is_left()

    # ---- Choices ----

    def pick(self, choices):
        choices = list(choices)
        return self.chance.choice(choices) if choices else None

    def say(self, choice):
        print(choice, end=" ", file=sys.stderr)
        return choice

    def awake(self):
        return [it for it in self.tensors if it.tag not in self.asleep]

    def region(self):
        tag = self.say(self.pick([None, *(it for it in TAGS if it not in self.asleep)]))
        self.entered |= {tag} - {None}
        return tag, repage.region(tag) if tag else contextlib.nullcontext()

    # ---- Steps ----

    def allocate(self):
        size = self.say(self.chance.randrange(2, self.pick([200, 2000, 10_000])) * EDGE)
        tag, region = self.region()
        banned = self.say(self.chance.random() < 0.2)
        may_spill = bool(self.limits.spill) and not banned
        try:
            with region, repage.no_spill() if banned else contextlib.nullcontext():
                marked = Marked(block(size), tag, self.clock)
        except torch.OutOfMemoryError:
            self.reached["refusals"] += 1
            promises.check_refusal(size, self.limits, may_spill)
            return
        assert may_spill or not is_on_host(marked.tensor)
        self.reached["spills"] += is_on_host(marked.tensor)
        marked.write(self.clock)
        self.tensors.append(marked)

    def free(self):
        in_graphs = {marked for it in self.graphs for marked in (it.source, it.result)}
        if marked := self.pick(it for it in self.tensors if it not in in_graphs):
            self.tensors.remove(self.say_which(marked))

    def say_which(self, marked):
        self.say(f"the tensor of step {marked.born}")
        return marked

    def sleep(self):
        if tag := self.say(self.pick(sorted(self.entered))):
            discard = self.say(self.chance.random() < 0.3)
            members = [it for it in self.awake() if it.tag == tag]
            on_device = [it for it in members if not is_on_host(it.tensor)]
            assert repage.sleep(tag, discard) >= sum(it.tensor.nbytes for it in on_device)
            assert not any(is_backed(it.tensor) for it in on_device)
            self.asleep.add(tag)
            self.reached["sleeps of spilled tensors"] += len(on_device) < len(members)
            for marked in members if discard else ():
                marked.mark = None

    def wake(self):
        if tag := self.say(self.pick(sorted(self.asleep))):
            try:
                repage.wake(tag)
            except torch.OutOfMemoryError:
                self.reached["refused wakes"] += 1
                promises.check_refusal(repage.stats()["sleeping_bytes"], self.limits, may_spill=False)
            else:
                self.asleep.remove(tag)

    def offload(self):
        self.reached["offloads"] += self.move(repage.offload, 1)

    def reload(self):
        self.reached["reloads"] += self.move(repage.reload, -1)

    def move(self, function, direction):
        """Sleeping tensors are among them, and must be left alone."""
        chosen = [self.say_which(it) for it in self.tensors if self.chance.random() < 0.5]
        awake = [it.tensor for it in chosen if it.tag not in self.asleep]
        before = sum(it.nbytes for it in awake if is_on_host(it))
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            moved = function([it.tensor for it in chosen])
        assert sum(it.nbytes for it in awake if is_on_host(it)) == before + direction * moved
        assert said or all(is_on_host(it) == (direction > 0) for it in awake)
        return moved

    def capture(self):
        if source := self.pick(it for it in self.awake() if it.tensor.nbytes < 16 * MIB):
            self.say_which(source)
            tag, region = self.region()
            graph = torch.cuda.CUDAGraph()
            with contextlib.suppress(torch.OutOfMemoryError):
                with region, torch.cuda.graph(graph):
                    result = Marked(source.tensor.clone().clone(), tag, self.clock, from_a_graph=True)
                self.graphs.append(Graph(graph, source, result))
                self.tensors.append(result)

    def replay(self):
        if graph := self.pick(it for it in self.graphs if not {it.source.tag, it.result.tag} & self.asleep):
            graph.source.write(self.clock)
            graph.graph.replay()
            self.say_which(graph.result).mark = self.clock
            self.reached["replays"] += 1
            self.reached["replays on the host"] += is_on_host(graph.source.tensor)

    def drop_graph(self):
        if graph := self.pick(self.graphs):
            self.say_which(graph.result)
            self.graphs.remove(graph)

    def train(self):
        """Kernels do nothing here, so the state keeps what is written to it."""
        with contextlib.suppress(torch.OutOfMemoryError):
            if self.optimizer is None:
                weights = [torch.empty(MIB, device="cuda", requires_grad=True) for _ in range(2)]
                for weight in weights:
                    weight.grad = torch.empty_like(weight)
                optimizer = torch.optim.AdamW(weights, fused=True)
                optimizer.step()
                self.optimizer = optimizer
            for _ in range(self.say(self.chance.randint(1, 4))):
                for index, tensor in enumerate(self.state()):
                    tensor[-1:].copy_(torch.tensor([self.clock + index], dtype=torch.float32))
                before = [hex(torch._C._data_address(it)) for it in self.state()]
                block(self.say(self.pick([1, 30])) * MIB)
                self.optimizer.step()
                assert [it[-1:].cpu().item() - self.clock for it in self.state()] == [0, 1, 2, 3]
                self.reached["moves of state"] += before != [
                    hex(torch._C._data_address(it)) for it in self.state()
                ]

    def state(self):
        return [it[key] for it in self.optimizer.state.values() for key in ("exp_avg", "exp_avg_sq")]

    def configure(self):
        key = self.pick(["limit", "spill", "spill", "release_after"])
        if key == "release_after":
            repage.configure(self.say(f"release_after:{self.pick(['1ms', 'off'])}"))
            return
        size = self.pick([48, 80, CARD // MIB] if key == "limit" else [0, 32, 256]) * MIB
        repage.configure(self.say(f"{key}:{size or 'off'}"))
        setattr(self.limits, key, size)

    def set_fraction(self):
        self.limits.fraction = self.say(self.pick([0.5, 0.75, 1.0]))
        torch.cuda.set_per_process_memory_fraction(self.limits.fraction)

    def idle(self):
        time.sleep(0.005)  # for release_after


def play(seed):
    """Returns how often each situation came up."""
    warnings.simplefilter("ignore")
    gc.freeze()  # offload() searches the objects of the process
    _simulator.set_schedule("late", seed)
    job = Job(seed)
    for _ in range(STEPS):
        job.step()
    job.finish()
    return job.reached
