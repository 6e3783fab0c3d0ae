"""Protein folding, shaped after the OpenFold and Protenix reports: memory grows with the length squared."""

from random import Random

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from repage_bench.programs import Steps
from repage_bench.programs.common import CUDA, bfloat16, feed_forward, train

PAIR = 128
MSA = 256


class PairBlock(nn.Module):
    """An Evoformer-like block: outer product, triangle update and row attention."""

    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(PAIR)
        self.gates = nn.Linear(PAIR, 4 * PAIR)
        self.out = nn.Linear(PAIR, PAIR)
        self.qkv = nn.Linear(PAIR, 3 * PAIR)
        self.bias = nn.Linear(PAIR, 4)
        self.pair_transition = feed_forward(PAIR, nn.ReLU())
        self.msa_transition = feed_forward(MSA, nn.ReLU())
        self.outer = nn.Linear(MSA, 64)
        self.outer_out = nn.Linear(1024, PAIR)

    def forward(self, msa: Tensor, z: Tensor, chunk: int | None = None) -> tuple[Tensor, Tensor]:
        """Update both representations, attending to `chunk` rows at a time."""
        n = z.shape[0]
        msa = msa + self.msa_transition(msa)
        a, b = self.outer(msa).chunk(2, -1)
        z = z + self.outer_out(torch.einsum("sic,sjd->ijcd", a, b).flatten(2))
        a, gate_a, b, gate_b = self.gates(self.norm(z)).chunk(4, -1)
        z = z + self.out(torch.einsum("ikc,jkc->ijc", a * gate_a.sigmoid(), b * gate_b.sigmoid()))
        bias, rows = self.bias(z).permute(2, 0, 1), []
        for part in torch.split(z, chunk or n):
            q, k, v = self.qkv(part).view(len(part), n, 3, 4, 32).permute(2, 0, 3, 1, 4)
            rows.append(((q @ k.mT + bias).softmax(-1) @ v).transpose(1, 2).flatten(2))
        z = z + torch.cat(rows)
        return msa, z + self.pair_transition(z)


def fold_train(random: Random) -> Steps:
    """Train on crops of varying size, with recycling and activation checkpoints."""
    with torch.device(CUDA):
        blocks = nn.ModuleList(PairBlock() for _ in range(12))

    def loss() -> Tensor:
        n, depth = random.randint(200, 512), random.randint(128, 508)
        msa, z = torch.randn(depth, n, MSA, device=CUDA), torch.randn(n, n, PAIR, device=CUDA)
        for last in [False] * random.randint(0, 2) + [True]:
            with torch.set_grad_enabled(last), bfloat16(cache=False):
                for block in blocks:
                    msa, z = checkpoint(block, msa, z, use_reentrant=False) if last else block(msa, z)
        return z.float().mean() + msa.float().mean()

    return train(blocks, loss)


def fold_eval(random: Random) -> Steps:
    """Evaluate samples of very different lengths, keeping a small result of each."""
    with torch.device(CUDA):
        blocks = nn.ModuleList(PairBlock() for _ in range(6))
    kept = []
    while True:
        n = int(random.triangular(200, 1800, 400))
        with torch.no_grad(), bfloat16():
            msa, z = torch.randn(256, n, MSA, device=CUDA), torch.randn(n, n, PAIR, device=CUDA)
            for block in blocks:
                msa, z = block(msa, z, chunk=64)
            kept.append(z[..., :2].float().contiguous())
        del msa, z
        yield None
