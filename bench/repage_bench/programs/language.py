"""Language models from Transformers, with random weights."""

from collections.abc import Callable
from random import Random
from typing import Any

import torch
from torch import Tensor
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM

from repage_bench.programs import Steps
from repage_bench.programs.common import CUDA, train


def _tokens(batch: int, length: int) -> Tensor:
    return torch.randint(1000, (batch, length), device=CUDA)


def _create(family: Any, architecture: str, **settings: object) -> Any:
    with torch.device(CUDA):
        return family.from_config(AutoConfig.for_model(architecture, **settings))


def _llama(layers: int) -> Any:
    return _create(
        AutoModelForCausalLM,
        "llama",
        vocab_size=128256,
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=layers,
        num_attention_heads=32,
        num_key_value_heads=8,
        max_position_embeddings=8192,
    ).to(torch.bfloat16)


def _finetune(length: Callable[[], int]) -> Steps:
    model = _llama(16).train()
    model.gradient_checkpointing_enable()

    def loss() -> Any:
        x = _tokens(4, length())
        return model(input_ids=x, labels=x, use_cache=False).loss

    return train(model, loss)


def pegasus(random: Random) -> Steps:
    """Train a summariser on texts of varying length, shaped after the Pegasus report."""
    model = _create(
        AutoModelForSeq2SeqLM,
        "pegasus",
        vocab_size=96103,
        encoder_layers=16,
        decoder_layers=16,
        attn_implementation="eager",
    ).train()

    def loss() -> Any:
        target = _tokens(2, random.randint(24, 256))
        source = _tokens(2, random.randint(200, 1024))
        return model(input_ids=source, decoder_input_ids=target, labels=target, use_cache=False).loss

    return train(model, loss)


def llm_finetune(random: Random) -> Steps:
    """Fine-tune a Llama of 1.5 billion weights on batches whose lengths have a long tail."""
    return _finetune(lambda: min(4096, int(random.lognormvariate(6.7, 0.6))))


def llm_fixed(_random: Random) -> Steps:
    """Fine-tune it on one shape, where any caching allocator should settle."""
    return _finetune(lambda: 2000)


def llm_decode(random: Random) -> Steps:
    """Read a batch of prompts, then decode with a cache that grows by copying."""
    model = _llama(8).eval()
    while True:
        batch = random.randint(8, 64)
        with torch.no_grad():
            out = model(input_ids=_tokens(batch, random.randint(200, 3000)), use_cache=True, logits_to_keep=1)
            for _ in range(12):
                out = model(input_ids=_tokens(batch, 1), past_key_values=out.past_key_values, use_cache=True)
        del out
        yield None
