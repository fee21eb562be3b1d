"""Expert parallelism, in real processes that talk over the loopback interface. Each runs this file."""

import os
import subprocess
import sys
import time
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from references import TINY, expect_near

import warpweft
import warpweft.distributed

# No number of ranks shares them evenly.
EXPERTS = 7
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "NCCL_SOCKET_IFNAME": "lo"}
# The tokens of rank r, and the ids that they choose from.
ROUTINGS = {
    "even": (lambda rank: 13, range(EXPERTS)),
    "all to the last rank": (lambda rank: 5 + 20 * rank, [EXPERTS - 1]),
    "empty slots": (lambda rank: 9, [-1, 0, 1]),
    "a rank with no tokens": (lambda rank: 6 * rank, range(EXPERTS)),
    "no tokens at all": (lambda rank: 0, [0]),
}


def call_on(rank, routing, device, dtype):
    (count, choices), shared = ROUTINGS[routing], torch.Generator().manual_seed(0)
    experts = [0.2 * torch.randn(EXPERTS, *shape, generator=shared) for shape in [(48, 32), (32, 24)]]
    torch.manual_seed(rank)
    x, weights = torch.randn(count(rank), 32), torch.rand(count(rank), 3)
    ids = torch.tensor(choices)[torch.randint(len(choices), weights.shape)]
    return *(each.to(device, dtype) for each in (x, *experts, weights)), ids.to(device)


def shared_out(x, gate_up, down, weights, ids):
    own = warpweft.distributed.own_experts(EXPERTS)
    return warpweft.distributed.moe(x, gate_up[own].clone(), down[own].clone(), weights, ids, EXPERTS)


def rank_main(rank, ranks, device, meeting):
    backend = "nccl" if device == "cuda" else "gloo"
    dist.init_process_group(backend, f"file://{meeting}", timedelta(seconds=120), ranks, rank)
    for routing in ROUTINGS:
        for dtype in (torch.float32, torch.bfloat16):
            arguments = call_on(rank, routing, device, dtype)
            found = shared_out(*arguments)
            expect_near(found, warpweft.moe(*arguments), 1e-6 if dtype == torch.float32 else 1e-3)
            assert torch.equal(found, shared_out(*arguments))

    x, *experts, weights, ids = call_on(rank, "even", device, torch.float32)
    is_last = rank == ranks - 1
    for bad, cause in [
        ((x, *experts, weights, ids + 1), "ids has one"),
        ((x.half(), *experts, weights, ids), "gate_up is f32"),
        ((x, *experts, None, ids), "weights must be a tensor"),
    ]:
        with pytest.raises(
            (ValueError, TypeError, RuntimeError), match=cause if is_last else f"rank {ranks - 1} has bad"
        ):
            shared_out(*(bad if is_last else (x, *experts, weights, ids)))
    if ranks > 1:
        with pytest.raises(ValueError, match="the size or type of x"):
            shared_out(*call_on(rank, "even", device, torch.float16 if is_last else torch.bfloat16))
    with pytest.raises(NotImplementedError, match="no backward pass"):
        shared_out(x.requires_grad_(), *experts, weights, ids).sum().backward()

    dist.barrier()
    if is_last:
        # It dies in the middle of a call, once it has said what it will send.
        dist.all_to_all_single = lambda *arguments, **options: os._exit(0)
    start = time.monotonic()
    with pytest.raises(RuntimeError):
        shared_out(x, *experts, weights, ids)
    assert time.monotonic() - start < 60
    os._exit(0)


@pytest.mark.parametrize(
    "device, ranks", [("cpu", 2), ("cpu", 4), pytest.param("cuda", 1, marks=pytest.mark.cuda)]
)
def test_ranks_agree_with_one_process_and_fail_together(device, ranks, tmp_path):
    commands = [
        [sys.executable, __file__, str(rank), str(ranks), device, tmp_path / "meeting"]
        for rank in range(ranks)
    ]
    processes = [subprocess.Popen(command, env=os.environ | LOOPBACK) for command in commands]
    try:
        assert [process.wait(300) for process in processes] == [0] * ranks
    finally:
        for process in processes:
            process.kill()


def test_the_example_runs_under_torchrun():
    example = Path(__file__).parents[1] / "examples/expert_parallel.py"
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    command += [example, f"--model={TINY}", "--layer=1", "--backend=gloo", "--check"]
    result = subprocess.run(command, env=os.environ | LOOPBACK, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("agrees with one process") == 2


if __name__ == "__main__":
    rank_main(int(sys.argv[1]), int(sys.argv[2]), *sys.argv[3:])
