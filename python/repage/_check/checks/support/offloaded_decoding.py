"""Decoding with Transformers' offloaded KV cache, while the inputs of another request are uploaded.

The cache fetches a layer's keys and values on a stream of its own. The main stream appends to them,
unrecorded, and they are freed while that copy is still queued. The cache's stream waits for the main one
before it allocates again, but the uploading stream does not, so it must not be given their memory.
"""

from typing import Any

import torch
from transformers import DynamicCache, LlamaConfig, LlamaForCausalLM

LAYERS, WIDTH, WORDS = 3, 256, 64


def decode(overlap: Any, texts: int, length: int, steps: int) -> list[torch.Tensor]:
    """Returns each step's logits, on the host. The words are fixed, so no step depends on a result."""
    torch.manual_seed(1)
    model = _tiny_llama()
    words = torch.randint(WORDS, (texts, length + steps)).cuda()
    request = torch.randn(texts, length, WIDTH).pin_memory()  # as large as a layer's keys
    cache, logits = DynamicCache(config=model.config, offloading=True), []
    with torch.no_grad():
        model(words[:, :length], past_key_values=cache)
        _delay_the_update_of(cache.layers[-1], overlap)
        for position in range(length, length + steps):
            output = model(words[:, position : position + 1], past_key_values=cache).logits
            cache.prefetch_stream.synchronize()
            overlap.upload(*[request] * 4)
            logits.append(output.cpu())
    return logits


def _tiny_llama() -> torch.nn.Module:
    config = LlamaConfig(
        vocab_size=WORDS,
        hidden_size=WIDTH,
        intermediate_size=WIDTH,
        num_hidden_layers=LAYERS,
        num_attention_heads=4,
        attn_implementation="eager",
    )
    return LlamaForCausalLM(config).cuda().eval()


def _delay_the_update_of(layer: Any, overlap: Any) -> None:
    update = layer.update

    def delayed(*arguments: Any, **keywords: Any) -> Any:
        overlap.hold()
        overlap.reads(layer.keys)
        overlap.reads(layer.values)
        return update(*arguments, **keywords)

    layer.update = delayed
