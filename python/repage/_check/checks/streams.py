"""Blocks are freed while long kernels on other streams have yet to read them."""

import random
from typing import Any

import torch

import repage
from repage._check import forks
from repage._check.checks.support.common import MIB, install
from repage._check.checks.support.rehearsal import (
    REHEARSAL,
    can_compare_results,
    carries_bytes,
    sized,
)
from repage._check.checks.support.tensors import pattern

WORD = 8
LARGEST = sized(96 * MIB, 8 * MIB) // WORD
BLOCKS = sized(3000, 150)
MOST_LIVE, MOST_LIVE_WORDS = 16, 2 * LARGEST
MOST_QUEUED = 48  # reads; with no bound, the host would finish before any block could be reused
SAMPLE = 64  # words, copied from a block's end: the part of the comparison that needs no kernel


class _Stress:
    """Each block is a slice of a table, so the host knows its checksum."""

    def __init__(self, record_streams: bool) -> None:
        self.record_streams, self.chance = record_streams, random.Random(1)
        self.table = pattern(2 * LARGEST * WORD, 1).view(torch.int64)
        if carries_bytes():
            self.table >>= 31  # so that no sum overflows
        self.source = self.table.cuda()
        self.sums = torch.empty(BLOCKS, dtype=torch.int64, device="cuda")
        self.samples = torch.empty(BLOCKS, SAMPLE, dtype=torch.int64, device="cuda")
        self.streams = [torch.cuda.default_stream(), *(torch.cuda.Stream() for _ in range(5))]
        self.slices: list[tuple[int, int]] = []
        self.live: list[tuple[int, torch.Tensor, torch.cuda.Event]] = []
        self.reads: list[torch.cuda.Event] = []
        torch.cuda.synchronize()

    def run(self) -> list[int]:
        """The numbers of the blocks that were not intact when they were read."""
        while len(self.slices) < BLOCKS:
            self.write()
            while len(self.live) > self.chance.randrange(MOST_LIVE) or self.live_words() > MOST_LIVE_WORDS:
                self.read_and_free()
        while self.live:
            self.read_and_free()
        torch.cuda.synchronize()
        return self.damaged()

    def live_words(self) -> int:
        return sum(block.numel() for _, block, _ in self.live)

    def delay(self) -> None:
        torch.cuda._sleep(self.chance.choice([0, 0, 100_000, 2_000_000, 20_000_000]))

    def write(self) -> None:
        words = self.chance.randrange(SAMPLE, self.chance.choice([MIB // WORD, LARGEST // 8, LARGEST]))
        start = self.chance.randrange(LARGEST)
        with torch.cuda.stream(self.chance.choice(self.streams)):
            self.delay()
            block = self.source[start : start + words].clone()
            self.live.append((len(self.slices), block, torch.cuda.current_stream().record_event()))
        self.slices.append((start, start + words))

    def read_and_free(self) -> None:
        number, block, written = self.live.pop(self.chance.randrange(len(self.live)))
        reader = self.chance.choice(self.streams)
        reader.wait_event(written)
        with torch.cuda.stream(reader):
            self.delay()
            torch.sum(block, dim=0, out=self.sums[number])
            self.samples[number].copy_(block[-SAMPLE:])
        if self.record_streams:
            block.record_stream(reader)
        self.reads.append(reader.record_event())
        if len(self.reads) > MOST_QUEUED:
            self.reads.pop(0).synchronize()

    def damaged(self) -> list[int]:
        if not carries_bytes():
            return []
        samples = self.samples.cpu()
        intact = [
            torch.equal(samples[n], self.table[end - SAMPLE : end]) for n, (_, end) in enumerate(self.slices)
        ]
        if can_compare_results():
            sums, totals = (
                self.sums.cpu(),
                torch.cat([torch.zeros(1, dtype=torch.int64), self.table.cumsum(0)]),
            )
            for number, (start, end) in enumerate(self.slices):
                intact[number] &= bool(sums[number] == totals[end] - totals[start])
        return [number for number, it in enumerate(intact) if not it]


def _on_repage(limit: float | None) -> dict[str, Any]:
    install(limit, "slack:0%")
    damaged, stats = _Stress(record_streams=True).run(), repage.stats()
    assert not damaged, f"{len(damaged)} blocks were damaged, the first of them number {damaged[0]}"
    assert stats["moved_pages"] > 0, stats
    return stats


def checksums_hold_while_pages_move() -> dict[str, Any]:
    """With room to grow, Repage never waits, so pages move with work still queued."""
    stats = _on_repage(limit=None)
    assert stats["stream_waits"] == stats["device_waits"] == 0, stats
    return stats


def checksums_hold_on_a_tight_card() -> dict[str, Any]:
    table, margin = 2 * LARGEST * WORD, sized(128, 12) * MIB
    return _on_repage(limit=table + (MOST_LIVE_WORDS + LARGEST) * WORD + margin)


def the_stress_notices_early_reuse() -> dict[str, Any] | None:
    """With record_stream left out. PyTorch's allocator unmaps nothing here, so the GPU cannot fault."""
    outcome = forks.in_a_fork(lambda: len(_Stress(record_streams=False).run()))
    if REHEARSAL:
        assert "violation" in outcome.get("error", ""), outcome
        return None
    assert outcome.get("value"), outcome
    return {"damaged_blocks": outcome["value"], "of": BLOCKS}
