"""Seeded random models and loops give the same bytes on a small card as on the CPU, and show no race.

No kernel computes here, so the models are made of copies. Their products only read.
"""

import ctypes
import os
import random
import signal
import warnings

import torch
from common import MIB, pattern, runtime

import repage
from repage import _simulator

WIDTH = 512
PATCH = 4096  # elements that one tensor passes to another


def _tensor(rows, seed, device):
    return pattern(rows * WIDTH * 4, seed).view(torch.float32).view(rows, WIDTH).to(device)


def _patch(to, source, place):
    to.view(-1)[place * PATCH :][:PATCH].copy_(
        source.view(-1)[-PATCH:] if place % 2 else source.view(-1)[:PATCH]
    )


class _Layer(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight, job):
        context.save_for_backward(x, weight)
        context.job = job
        if x.is_cuda:
            x[:8] @ weight.T
        y = x.clone()
        _patch(y, weight, job.random.randrange(16))
        return y

    @staticmethod
    def backward(context, gradient):
        x, weight = context.saved_tensors
        context.job.show(x)
        gradient = gradient.clone()
        _patch(gradient, x, 0)
        _patch(gradient, weight, 1)
        return gradient, None, None


class _Job:
    def __init__(self, seed, device):
        self.random, self.device, self.shown = random.Random(seed), device, []
        rows = [self.random.choice([256, 768, 1100]) for _ in range(self.random.randint(12, 18))]
        self.weights = [
            torch.nn.Parameter(_tensor(it, 100 * seed + i, device), False) for i, it in enumerate(rows)
        ]
        self.kept = self.weights[0].data_ptr()
        self.state = []
        self.side = torch.cuda.Stream() if device == "cuda" else None
        self.oddity = self.random.choice([0, 0.02, 0.1])

    def show(self, tensor):
        """The host does not wait for it."""
        part = tensor.detach().view(-1)
        for piece in (part[: 16 * PATCH], part[-PATCH:]):
            self.shown.append(
                torch.empty(len(piece), pin_memory=bool(self.side)).copy_(piece, non_blocking=True)
            )

    def copy_raw(self, to, source):
        if not self.side:
            ctypes.memmove(to, source, PATCH)
            return
        arguments = ctypes.c_void_p(to), ctypes.c_void_p(source), ctypes.c_size_t(PATCH), 4, None
        assert runtime.cudaMemcpyAsync(*arguments) == 0

    def do_something_odd(self, x):
        weight, other = self.random.sample(self.weights, 2)
        match self.random.randrange(7):
            case 0 | 1:
                _patch(weight.data, x.detach(), 0)  # no version counter sees this
            case 2:
                self.copy_raw(weight.data_ptr(), self.kept)
            case 3:
                self.copy_raw(self.kept, other.data_ptr())
            case 4:
                with torch.cuda.stream(self.side):
                    self.side and self.side.wait_stream(torch.cuda.default_stream())
                    self.show(weight)
                self.side and torch.cuda.default_stream().wait_stream(self.side)
            case 5:
                weight.data = (
                    other.detach().clone()[: len(other)] if weight is not self.weights[0] else weight.data
                )
            case 6:
                self.show(weight)

    def step(self):
        rows = 600 if self.random.random() > 3 * self.oddity else self.random.choice([130, 400, 900])
        is_training = self.random.random() > self.oddity
        x = first = _tensor(rows, self.random.randrange(1000), self.device).requires_grad_(is_training)
        for weight in self.weights:
            if self.random.random() < self.oddity:
                self.do_something_odd(x)
            if self.random.random() > self.oddity / 2:
                x = _Layer.apply(x, weight, self)
        self.show(x)
        if is_training:
            (gradient,) = torch.autograd.grad(x, first, x.detach())
            self.state = self.state or [it.detach().clone() for it in self.weights[:5]]
            for state in self.state:
                _patch(state, gradient, self.random.randrange(16))

    def run(self):
        for _ in range(9):
            self.step()
        everything = [it.detach().cpu() for it in (*self.weights, *self.state)]
        self.side and torch.cuda.synchronize()
        return [it.view(torch.int32) for it in (*self.shown, *everything)]


def _check(seed, without_wait=None):
    warnings.simplefilter("ignore")
    repage.install()
    repage.configure(f"limit:{random.Random(seed).choice([28, 36, 44]) * MIB},spill:1GiB,headroom:0")
    _simulator.set_schedule("late", seed)
    if without_wait:
        _simulator.fail("cuStreamWaitEvent", without_wait, error=0)  # it succeeds, and does nothing
    found = _Job(seed, "cuda").run()
    figures = repage.paging_stats()
    expected = _Job(seed, "cpu").run()
    assert len(found) == len(expected) and all(map(torch.equal, found, expected)), seed
    assert figures["plans"] and figures["to_card_bytes"] > figures["late_bytes"] > 0, (seed, figures)


def _outcome(seed, without_wait=None):
    """As `os.waitstatus_to_exitcode` gives it. The simulator aborts at a race."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    try:
        if without_wait:
            os.close(2)
        _check(seed, without_wait)
    except BaseException as error:
        os.write(2, f"{error!r}\n".encode())
        os._exit(1)
    os._exit(0)


def give_the_same_bytes():
    seeds = range(int(os.environ.get("PAGING_SEEDS", 10)))
    assert [seed for seed in seeds if _outcome(seed)] == []


def race_if_one_wait_is_removed():
    assert -signal.SIGABRT in (_outcome(1, without_wait) for without_wait in range(200, 212))
