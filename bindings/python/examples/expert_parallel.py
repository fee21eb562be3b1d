"""Runs one layer of Granite's experts over several ranks, each of which loads only its own.

torchrun --standalone --nproc-per-node=2 bindings/python/examples/expert_parallel.py --check
"""

import argparse
import json
import os
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from huggingface_hub import snapshot_download
from safetensors import safe_open

import warpweft
import warpweft.distributed


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("--model", default="ibm-granite/granite-3.1-1b-a400m-instruct", help="a name or a folder")
    add("--layer", type=int, default=12)
    add("--tokens", type=int, default=256, help="of each rank")
    add("--backend", choices=["nccl", "gloo"], default="nccl" if torch.cuda.is_available() else "gloo")
    add("--check", action="store_true", help="also load every expert, and compare with one process")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    folder = Path(arguments.model if os.path.isdir(arguments.model) else snapshot_download(arguments.model))
    device = f"cuda:{os.environ['LOCAL_RANK']}" if arguments.backend == "nccl" else "cpu"
    if arguments.backend == "nccl":
        torch.cuda.set_device(device)
    # A rank that falls silent is an error after this long.
    dist.init_process_group(arguments.backend, timeout=timedelta(minutes=2))

    def load(part: str, experts: slice) -> torch.Tensor:
        with safe_open(folder / "model.safetensors", "pt") as file:
            name = f"model.layers.{arguments.layer}.block_sparse_moe.{part}.weight"
            return file.get_slice(name)[experts].to(device)

    router, everything = load("router.layer", slice(None)), slice(None)
    own = warpweft.distributed.own_experts(len(router))
    gate_up, down = load("input_linear", own), load("output_linear", own)

    torch.manual_seed(dist.get_rank())
    x = torch.randn(arguments.tokens, router.shape[1]).to(router)
    top = json.loads((folder / "config.json").read_bytes())["num_experts_per_tok"]
    logits, ids = warpweft.linear(x, router).float().topk(top)
    weights = logits.softmax(-1)
    # The first call may compile.
    for _ in range(2):
        start = time.perf_counter()
        y = warpweft.distributed.moe(x, gate_up, down, weights, ids, len(router)).cpu().float()
    took = time.perf_counter() - start
    report = (
        f"rank {dist.get_rank()} holds experts {own.start} to {own.stop - 1}, and took {took * 1e3:.1f} ms"
    )

    if arguments.check:
        alone = warpweft.moe(
            x, load("input_linear", everything), load("output_linear", everything), weights, ids
        )
        difference = (y - alone.cpu()).norm() / y.norm()
        if not difference < 1e-2:
            raise SystemExit(f"{report}; it differs from one process by {difference:.1e}")
        report += f"; it agrees with one process to {difference:.1e}"
    print(report)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
