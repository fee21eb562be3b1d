#!/usr/bin/env python3
"""Makes the seeded model in tiny/ that the tests run, as a GGUF file and as a folder, and what transformers predicts for each."""

import json
from pathlib import Path

import from_gguf
import seeded
import torch
from safetensors.torch import save_file

FOLDER = Path(__file__).parent / "tiny"
# More than the example reads at once.
PROMPT_TOKENS, NEW_TOKENS = 530, 12

seeded.write(str(FOLDER / "model.gguf"), seeded.TINY, seed=0)
settings, dequantised = from_gguf.read(str(FOLDER / "model.gguf"))
rounded = {name: tensor.bfloat16().contiguous() for name, tensor in dequantised.items()}
save_file(rounded, FOLDER / "model.safetensors")
fixed = {
    "model_type": "granitemoe",
    "hidden_act": "silu",
    "attention_bias": False,
    "tie_word_embeddings": True,
}
(FOLDER / "config.json").write_text(json.dumps(fixed | settings, indent=2) + "\n", encoding="utf-8")

torch.manual_seed(0)
tokens = torch.randint(seeded.TINY.vocabulary, (1, PROMPT_TOKENS + NEW_TOKENS))
expected = {"tokens": tokens[0].int()}
for name, tensors in {"gguf": dequantised, "folder": rounded}.items():
    logits = from_gguf.build(settings, tensors, torch.float32)(tokens).logits
    expected[name] = logits[0, PROMPT_TOKENS - 1 :].detach().clone()
save_file(expected, FOLDER / "expected.bin")
