#!/usr/bin/env python3
"""Prints the error of warpweft's fused softmax beside PyTorch's, as a Markdown table.

Both get the same bf16 operands. The reference is their f64 softmax, and an error counts units in the last
place of the output type at the reference's value. It needs PyTorch, on a GPU or the CPU.
"""

import argparse
import json
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from torch import Tensor

OUTPUTS = {"bf16": torch.bfloat16, "f32": torch.float32}
LENGTH = struct.Struct("<Q")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--warpweft", metavar="PATH", default="target/release/warpweft", help="a built warpweft command")
    add("--backend", default="auto", help="our backend (default: auto)")
    add("--shape", metavar=("M", "N", "K"), type=int, nargs=3, default=[256, 4096, 128])
    add("--scales", type=float, nargs="+", default=[1, 10, 100, 1000], help="the logits' deviations")
    return parser.parse_args()


def write_bf16(path: Path, tensors: dict[str, Tensor]) -> None:
    """Writes a safetensors file, without that package or NumPy."""
    header, data = {}, b""
    for name, tensor in tensors.items():
        start, data = len(data), data + bytes(tensor.view(torch.uint8).flatten().tolist())
        header[name] = {"dtype": "BF16", "shape": tensor.shape, "data_offsets": [start, len(data)]}
    text = json.dumps(header).encode()
    path.write_bytes(LENGTH.pack(len(text)) + text + data)


def read_only_tensor(path: Path, dtype: torch.dtype) -> Tensor:
    contents = bytearray(path.read_bytes())
    return torch.frombuffer(contents[LENGTH.size + LENGTH.unpack_from(contents)[0] :], dtype=dtype)


def ulps(found: Tensor, exact: Tensor) -> str:
    """The largest error. Below the least normal number, which a GPU may flush, the unit is that number."""
    kind = torch.finfo(found.dtype)
    unit = torch.where(exact < kind.tiny, kind.tiny, exact.log2().floor().exp2() * kind.eps)
    worst = ((found.to(exact).view_as(exact) - exact).abs() / unit).max().item()
    return f"{worst:.3g}"


def main() -> int:
    arguments = parse_arguments()
    (m, n, k), device = arguments.shape, "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    a, b = torch.randn(m, k).bfloat16(), torch.randn(n, k).bfloat16()
    with tempfile.TemporaryDirectory() as folder:
        inputs, outputs = Path(folder, "in.safetensors"), Path(folder, "out.safetensors")
        write_bf16(inputs, {"a": a, "b": b})
        a, b = a.to(device), b.to(device)
        print("| Output | Logit scale | warpweft | PyTorch, bf16 logits | PyTorch, f32 logits |")
        print("| --- | --- | --- | --- | --- |")
        for name, dtype in OUTPUTS.items():
            for scale in arguments.scales:
                alpha = torch.tensor(scale / k**0.5, dtype=torch.float32).item()
                flags = [f"--alpha={alpha!r}", f"--D={name}", f"--backend={arguments.backend}"]
                command = [arguments.warpweft, "run", "softmax", str(inputs), str(outputs), *flags]
                run = subprocess.run(command, check=False, capture_output=True, text=True)
                if run.returncode:
                    print(run.stderr, end="", file=sys.stderr)
                    return 1
                exact = torch.softmax(alpha * (a.double() @ b.double().T), dim=-1)
                results = [
                    read_only_tensor(outputs, dtype),
                    torch.softmax(alpha * (a @ b.T), dim=-1, dtype=dtype),
                    torch.softmax(alpha * (a.float() @ b.float().T), dim=-1).to(dtype),
                ]
                print(f"| {name} | {scale:g} | {' | '.join(ulps(found, exact) for found in results)} |")
    ours = run.stderr.strip().splitlines()[-1]
    print(f"\nThe largest error over {m}x{n}x{k}; warpweft {ours}; PyTorch {torch.__version__} on {device}.")
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
