"""Jobs of the sizes that people run on a card of 80 GB, with random weights.

The training loops read each step's loss, as most do to log it, so the host is never a step ahead.
"""

from collections.abc import Callable
from random import Random
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForCausalLM, StoppingCriteriaList

from repage_bench.programs import Steps
from repage_bench.programs.common import CUDA, bfloat16

WORDS = 32000
LORA_RANK = 16
NEW_TOKENS = 40
PROMPT_TOKENS = 128

Prepare = Callable[[Any], Any]
"""Takes a model that is about to run, and returns it. Other ways to save memory come in here."""


class Shape(NamedTuple):
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int = 8


SMALL = Shape(2048, 8192, 16, 32)  # 1.1 billion weights
MEDIUM = Shape(3072, 8192, 28, 24)  # 3.0 billion
LARGE = Shape(4096, 14336, 32, 32)  # 7.2 billion


def _llama(shape: Shape, dtype: Any = torch.bfloat16) -> Any:
    config = AutoConfig.for_model("llama", vocab_size=WORDS, max_position_embeddings=32768, **shape._asdict())
    with torch.device(CUDA):
        return AutoModelForCausalLM.from_config(config, dtype=dtype)


def _as_it_is(model: Any) -> Any:
    return model


def _tokens(batch: int, length: int) -> Tensor:
    return torch.randint(WORDS, (batch, length), device=CUDA)


class _LowRank(nn.Module):
    """A frozen layer with a LoRA adapter."""

    def __init__(self, frozen: nn.Linear) -> None:
        super().__init__()
        like = {"bias": False, "device": CUDA, "dtype": frozen.weight.dtype}
        self.frozen = frozen
        self.down = nn.Linear(frozen.in_features, LORA_RANK, **like)
        self.up = nn.Linear(LORA_RANK, frozen.out_features, **like)
        nn.init.zeros_(self.up.weight)

    def forward(self, x: Tensor) -> Tensor:
        return self.frozen(x) + 0.5 * self.up(self.down(x))


def _with_lora(model: Any) -> Any:
    model.requires_grad_(False)
    for layer in model.model.layers:
        attention = layer.self_attn
        attention.q_proj, attention.v_proj = _LowRank(attention.q_proj), _LowRank(attention.v_proj)
    return model


def _finetune(model: Any, batch: Callable[[], Tensor]) -> Steps:
    trained = [weight for weight in model.train().parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=1e-5, fused=True)
    while True:
        x = batch()
        with bfloat16():
            loss = model(input_ids=x, labels=x, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        yield loss.item()


def full_card(random: Random) -> Steps:
    """Fine-tune on varying lengths, with a peak that nearly fills the card."""
    return _finetune(_llama(MEDIUM), lambda: _tokens(4, random.randint(700, 3000)))


def state_heavy(_random: Random, prepare: Prepare = _as_it_is) -> Steps:
    """Fine-tune in float32, so that weights and Adam's state are most of the peak."""
    return _finetune(prepare(_llama(SMALL, torch.float32)), lambda: _tokens(4, 1024))


def activation_heavy(_random: Random, prepare: Prepare = _as_it_is) -> Steps:
    """LoRA on long sequences, so that saved activations are most of the peak."""
    return _finetune(prepare(_with_lora(_llama(MEDIUM))), lambda: _tokens(1, 8192))


def weight_heavy(_random: Random, prepare: Prepare = _as_it_is) -> Steps:
    """LoRA with checkpointing, so that frozen weights are most of the peak."""
    model = _llama(LARGE)
    model.gradient_checkpointing_enable({"use_reentrant": False})
    return _finetune(prepare(_with_lora(model)), lambda: _tokens(2, 2048))


def prefill(_random: Random, prepare: Prepare = _as_it_is) -> Steps:
    """Read long prompts, where weights are nearly all of the peak."""
    return _read_prompts(prepare(_llama(LARGE).eval()))


def _read_prompts(model: Any) -> Steps:
    while True:
        with torch.no_grad():
            out = model(input_ids=_tokens(2, 4096), use_cache=False, logits_to_keep=1)
        yield out.logits.float().sum().item()


def decode(_random: Random, prepare: Prepare = _as_it_is) -> Steps:
    """After a short prompt, write one token in each step, which reads every weight and computes little."""
    return _write_tokens(prepare(_llama(LARGE).eval()))


def _write_tokens(model: Any) -> Steps:
    tokens, cache = _tokens(1, PROMPT_TOKENS), None
    while True:
        with torch.no_grad():
            out = model(input_ids=tokens, past_key_values=cache, use_cache=True, logits_to_keep=1)
        tokens, cache = out.logits.argmax(-1), out.past_key_values
        yield tokens.item()


class _Enough(Exception):
    """Ends `generate`, which otherwise asks the device whether to stop. The simulated one cannot answer."""


def _stop_at(length: int) -> Callable[..., bool]:
    def criterion(tokens: Tensor, *_scores: object) -> bool:
        if tokens.shape[1] >= length:
            raise _Enough(tokens.sum().item())
        return False

    return criterion


def generate(random: Random) -> Steps:
    """Transformers' `generate`, whose cache grows by copying. The host is the bottleneck."""
    model = _llama(SMALL).eval()
    options = {
        "do_sample": False,
        "min_new_tokens": NEW_TOKENS,
        "max_new_tokens": NEW_TOKENS,
        "pad_token_id": 0,
    }
    while True:
        x = _tokens(random.randint(16, 48), random.randint(200, 1200))
        stop = StoppingCriteriaList([_stop_at(x.shape[1] + NEW_TOKENS)])
        try:
            checksum = (
                model.generate(x, attention_mask=torch.ones_like(x), stopping_criteria=stop, **options)
                .sum()
                .item()
            )
        except _Enough as enough:
            (checksum,) = enough.args
        yield checksum
