#!/usr/bin/env python3
"""Rewrites the GGUF files in data/ with the gguf package, or prints what it makes of a file.

    make_gguf.py
    make_gguf.py MODEL.gguf    # every tensor in the order of the names, as little-endian f32

Beside each layer NAME lies the tensor `expected.NAME`, which the package dequantised.
"""

import sys
from pathlib import Path

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, GGUFReader, GGUFWriter, quants

DATA = Path(__file__).resolve().parent / "data"
TYPES = "Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS MXFP4 F16 BF16 F32".split()
RANDOM = np.random.default_rng(0)


def random_block(kind: GGMLQuantizationType) -> np.ndarray:
    """Any bits at all, if the values are of a usual size. The package cannot quantise to every type."""
    while True:
        block = RANDOM.integers(0, 256, GGML_QUANT_SIZES[kind][1], dtype=np.uint8)
        with np.errstate(all="ignore"):
            if 0.01 < np.abs(quants.dequantize(block, kind)).max() < 10:
                return block


def add_layer(writer: GGUFWriter, name: str, type_name: str, shape: tuple[int, ...]) -> None:
    kind = GGMLQuantizationType[type_name]
    count = int(np.prod(shape)) // GGML_QUANT_SIZES[kind][0]
    blocks = np.concatenate([random_block(kind) for _ in range(count)]).reshape(*shape[:-1], -1)
    writer.add_tensor(f"{name}.weight", blocks, raw_dtype=kind)
    writer.add_tensor(f"expected.{name}", quants.dequantize(blocks, kind))


def finish(writer: GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def make() -> None:
    writer = GGUFWriter(DATA / "types.gguf", "llama")
    for name in TYPES:
        add_layer(writer, name, name, (2, max(64, 2 * GGML_QUANT_SIZES[GGMLQuantizationType[name]][0])))
    finish(writer)

    for name, tensors_in_part in [("model.gguf", 0), ("split.gguf", 4)]:
        writer = GGUFWriter(DATA / name, "llama", split_max_tensors=tensors_in_part)
        writer.add_int16("test.integer", -2)
        writer.add_uint64("test.large", 2**64 - 1)
        writer.add_float32("test.float", 0.5)
        writer.add_bool("test.bool", True)
        writer.add_array("test.nested", [[1], [2, 3]])
        writer.add_token_list(["a", "é"])
        add_layer(writer, "blk.10.ffn_up_exps", "Q8_0", (3, 2, 32))
        add_layer(writer, "blk.2.ffn_up", "Q4_0", (2, 32))
        writer.add_tensor("blk.2.ffn_up.bias", np.float32([10, 20]))
        writer.add_tensor("blk.10.ffn_up_exps.bias", np.arange(6, dtype=np.float32).reshape(3, 2))
        writer.add_tensor("output_norm.weight", np.float16([1, 2, 3]))
        kind = GGMLQuantizationType.IQ2_XXS
        writer.add_tensor("output.weight", random_block(kind)[None], raw_dtype=kind)
        finish(writer)


if __name__ == "__main__":
    if len(sys.argv) == 1:
        make()
    else:
        for tensor in sorted(GGUFReader(sys.argv[1]).tensors, key=lambda tensor: tensor.name):
            sys.stdout.buffer.write(
                quants.dequantize(tensor.data, tensor.tensor_type).astype("<f4").tobytes()
            )
