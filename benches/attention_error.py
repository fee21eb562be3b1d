#!/usr/bin/env python3
"""Prints the error of warpweft's attention beside that of PyTorch's kernels, as a Markdown table.

All get the same causal attention of random normal operands. An error is the length of the difference from the f64
result, over that result's length. It needs an NVIDIA GPU, PyTorch and safetensors.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

TYPES = {"bf16": torch.bfloat16, "f16": torch.float16}
PEERS = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "FlashAttention-2": SDPBackend.FLASH_ATTENTION}
# The queries, the keys and a head's size.
SHAPES = (1000, 1000, 64), (2000, 2000, 128), (1, 9000, 128)
HEADS, KEY_HEADS = 16, 4


def by_pytorch(backend: SDPBackend, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    with sdpa_kernel(backend):
        # Its mask starts at the first key, and ours at the last, which a lone query sees.
        return torch.nn.functional.scaled_dot_product_attention(
            q, k, v, is_causal=q.shape[2] > 1, enable_gqa=True
        )


def by_warpweft(command: list[str], q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    with tempfile.TemporaryDirectory() as folder:
        given, found = Path(folder, "qkv.safetensors"), Path(folder, "d.safetensors")
        save_file({"q": q, "k": k, "v": v}, given)
        subprocess.run(
            [*command, "run", "attention", given, found, "--causal"], check=True, capture_output=True
        )
        return load_file(found)["d"].cuda()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--warpweft", metavar="PATH", default="target/release/warpweft", help="a built command"
    )
    parser.add_argument("--backend", default="cuda", help="our backend (default: cuda)")
    arguments = parser.parse_args()
    command = [arguments.warpweft, f"--backend={arguments.backend}"]
    torch.manual_seed(0)
    print(
        f"| Queries x keys x size | Type | warpweft | {' | '.join(PEERS)} |\n{'| --- ' * (3 + len(PEERS))}|"
    )
    for m, n, size in SHAPES:
        for name, dtype in TYPES.items():
            shapes = (HEADS, m), (KEY_HEADS, n), (KEY_HEADS, n)
            operands = [torch.randn(1, *shape, size, device="cuda").to(dtype) for shape in shapes]
            exact = by_pytorch(SDPBackend.MATH, *(operand.double() for operand in operands))
            results = [
                by_warpweft(command, *operands),
                *(by_pytorch(peer, *operands) for peer in PEERS.values()),
            ]
            errors = (f"{(result - exact).norm() / exact.norm():.3e}" for result in results)
            print(f"| {m}x{n}x{size} | {name} | {' | '.join(errors)} |")


if __name__ == "__main__":
    main()
