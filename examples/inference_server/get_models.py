"""get_models.py FOLDER: fetches three small text encoders from Hugging Face, and prints NAME=FILE for each.

The first is published in ONNX's format. The others are converted from PyTorch's, once.
"""

import sys
import warnings
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download

PUBLISHED = {"minilm-l6": "Xenova/all-MiniLM-L6-v2"}
CONVERTED = {"minilm-l12": "sentence-transformers/all-MiniLM-L12-v2", "e5-small": "intfloat/e5-small-v2"}


def convert(repository: str, file: Path) -> None:
    import torch
    import transformers

    class Encoder(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = transformers.AutoModel.from_pretrained(repository, attn_implementation="eager")

        def forward(self, input_ids: Any, attention_mask: Any) -> Any:
            return self.model(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state

    tokens = torch.tensor([[1, 1, 1], [1, 1, 0]])  # as a mask it has padding, so the trace keeps the masking
    inputs, unfinished = ["input_ids", "attention_mask"], file.with_suffix(".part")
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            Encoder().eval(),
            (tokens, tokens.clone()),
            unfinished,
            dynamo=False,
            opset_version=17,
            input_names=inputs,
            output_names=["states"],
            dynamic_axes={name: {0: "batch", 1: "tokens"} for name in [*inputs, "states"]},
        )
    unfinished.rename(file)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, repository in PUBLISHED.items():
        print(f"{name}={hf_hub_download(repository, 'onnx/model.onnx')}")
    for name, repository in CONVERTED.items():
        file = folder / f"{name}.onnx"
        if not file.exists():
            convert(repository, file)
        print(f"{name}={file}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
