#!/usr/bin/env python3
"""Writes a GGUF file of Granite's architecture with seeded weights, which llama.cpp and the example both run.

    pip install gguf
    python examples/granite/seeded.py seeded-Q4_K_M.gguf

It has the shapes of Granite 3.1 1B-A400M, and the types that llama.cpp's Q4_K_M gives it. Its answers mean nothing.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

CONTROL_TOKENS = ["<|end_of_text|>", "<|start_of_role|>", "<|end_of_role|>"]
# Where a block has its f16 factors, and their ratios, which leave its weights a mean near 0.
FACTORS = {Type.Q4_K: {0: 1.0, 2: 7.5}, Type.Q6_K: {208: 1.0}, Type.Q4_0: {0: 1.0}, Type.Q8_0: {0: 1.0}}
SAMPLED_BLOCKS = 1000
# Beside the embedding, these let each layer matter, and still leave tokens unlike enough to spread over the experts.
ATTENTION_GAIN, EXPERTS_GAIN = 12.0, 60.0


@dataclass(frozen=True)
class Sizes:
    vocabulary: int
    hidden: int
    inner: int
    layers: int
    heads: int
    key_heads: int
    experts: int
    active: int
    # The type of most weights, and that of the embedding and of some layers' values and downs.
    usual: Type
    wider: Type


GRANITE = Sizes(49155, 1024, 512, 24, 16, 8, 32, 8, Type.Q4_K, Type.Q6_K)
TINY = Sizes(261, 64, 32, 2, 4, 2, 4, 2, Type.Q4_0, Type.Q8_0)


def blocks(random: np.random.Generator, kind: Type, count: int, factor: float) -> np.ndarray:
    stored = random.integers(0, 256, (count, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)
    for start, ratio in FACTORS[kind].items():
        stored[:, start : start + 2] = np.array([factor * ratio], np.float16).view(np.uint8)
    return stored


def weights(random: np.random.Generator, kind: Type, shape: tuple[int, ...], deviation: float) -> np.ndarray:
    """The bytes of random codes, with factors that give them this standard deviation."""
    factor = deviation / gguf.dequantize(blocks(random, kind, SAMPLED_BLOCKS, 1.0), kind).std()
    count = int(np.prod(shape)) // gguf.GGML_QUANT_SIZES[kind][0]
    return blocks(random, kind, count, factor).reshape(*shape[:-1], -1)


def is_wider(layer: int, layers: int) -> bool:
    """Q4_K_M spends more bits on the first and the last eighth of the layers, and on every third between."""
    return not layers // 8 <= layer < 7 * layers // 8 or (layer - layers // 8) % 3 == 2


def add_settings(writer: gguf.GGUFWriter, sizes: Sizes) -> None:
    writer.add_context_length(4096)
    writer.add_embedding_length(sizes.hidden)
    writer.add_feed_forward_length(sizes.inner)
    writer.add_block_count(sizes.layers)
    writer.add_head_count(sizes.heads)
    writer.add_head_count_kv(sizes.key_heads)
    writer.add_expert_count(sizes.experts)
    writer.add_expert_used_count(sizes.active)
    writer.add_embedding_scale(12.0)
    writer.add_attention_scale(2 * (sizes.heads / sizes.hidden) ** 0.5)
    writer.add_residual_scale(0.22)
    writer.add_logit_scale(6.0)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_rope_freq_base(1.5e6)


def add_tokenizer(writer: gguf.GGUFWriter, size: int) -> None:
    """A token for each byte, in GPT-2's spelling, and one merge."""
    printable = [byte for byte in range(256) if chr(byte).isprintable() and byte != ord(" ")]
    tokens = [*CONTROL_TOKENS, *map(chr, printable), *map(chr, range(256, 512 - len(printable))), "th"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("refact")
    writer.add_token_list(tokens + [f"<{token}>" for token in range(len(tokens), size)])
    kinds = [gguf.TokenType.CONTROL] * len(CONTROL_TOKENS)
    writer.add_token_types(kinds + [gguf.TokenType.NORMAL] * (size - len(kinds)))
    writer.add_token_merges(["t h"])
    writer.add_bos_token_id(0)
    writer.add_eos_token_id(0)


def add_tensors(writer: gguf.GGUFWriter, sizes: Sizes, random: np.random.Generator) -> None:
    hidden, inner, experts = sizes.hidden, sizes.inner, sizes.experts
    of_keys = hidden // sizes.heads * sizes.key_heads

    def linear(name: str, kind: Type, *shape: int, gain: float = 1.0) -> None:
        stored = weights(random, kind, shape, gain * shape[-1] ** -0.5)
        writer.add_tensor(f"{name}.weight", stored, raw_dtype=kind)

    def floats(name: str, draw: Callable[..., np.ndarray], *arguments: object) -> None:
        writer.add_tensor(f"{name}.weight", draw(*arguments).astype(np.float32))

    linear("token_embd", sizes.wider, sizes.vocabulary, hidden)
    # Gains of either sign keep the head, which is the embedding, from always naming the last token.
    floats("output_norm", random.normal, 0, 18, hidden)
    for layer in range(sizes.layers):
        block, own = f"blk.{layer}", sizes.wider if is_wider(layer, sizes.layers) else sizes.usual
        floats(f"{block}.attn_norm", random.uniform, 0.5, 1.5, hidden)
        linear(f"{block}.attn_q", sizes.usual, hidden, hidden)
        linear(f"{block}.attn_k", sizes.usual, of_keys, hidden)
        linear(f"{block}.attn_v", own, of_keys, hidden)
        linear(f"{block}.attn_output", sizes.usual, hidden, hidden, gain=ATTENTION_GAIN * hidden**-0.5)
        floats(f"{block}.ffn_norm", random.uniform, 0.5, 1.5, hidden)
        floats(f"{block}.ffn_gate_inp", random.normal, 0, hidden**-0.5, (experts, hidden))
        linear(f"{block}.ffn_gate_exps", sizes.usual, experts, inner, hidden)
        linear(f"{block}.ffn_up_exps", sizes.usual, experts, inner, hidden)
        linear(f"{block}.ffn_down_exps", own, experts, hidden, inner, gain=EXPERTS_GAIN * hidden**-0.5)


def write(path: str, sizes: Sizes, seed: int) -> None:
    writer = gguf.GGUFWriter(path, "granitemoe")
    add_settings(writer, sizes)
    add_tokenizer(writer, sizes.vocabulary)
    add_tensors(writer, sizes, np.random.default_rng(seed))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("output", help="the GGUF file to write")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    write(arguments.output, GRANITE, arguments.seed)
