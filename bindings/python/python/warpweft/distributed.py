"""Expert parallelism on `torch.distributed`: each rank holds some of a layer's experts, and tokens travel to them."""

import zlib
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from . import _operations
from ._checkpoint import Layer
from ._operations import Activation

__all__ = ["moe", "own_experts"]

# What a rank reports in place of its layer's checksum.
_FAILED = -1


def _firsts(experts: int, group: dist.ProcessGroup | None) -> list[int]:
    """Each rank's first expert, and then their number."""
    ranks = dist.get_world_size(group)
    if experts < ranks:
        raise ValueError(f"experts is {experts}, but each of the {ranks} ranks needs one")
    return [rank * experts // ranks for rank in range(ranks + 1)]


def own_experts(experts: int, group: dist.ProcessGroup | None = None) -> slice:
    """Which of a layer's so many experts this rank is to load."""
    rank = dist.get_rank(group)
    return slice(*_firsts(experts, group)[rank : rank + 2])


def moe(
    x: Tensor,
    gate_up: Tensor | Layer,
    down: Tensor | Layer,
    weights: Tensor,
    ids: Tensor,
    experts: int,
    group: dist.ProcessGroup | None = None,
    *,
    activation: Activation = "silu",
) -> Tensor:
    """`warpweft.moe` for this rank's tokens `x` `[T, H]`, where `gate_up` and `down` hold only its `own_experts`.

    `ids` counts among all the layer's `experts`. Every rank of the `group` must call it, even with no tokens, and all
    raise if one has bad arguments. A token's terms are added in f32 in the order of its slots, as in one process.
    """
    call = _Call(x, gate_up, down, weights, ids, experts, group, activation)
    return _ForwardOnly.apply(call, x, gate_up, down, weights)


class _ForwardOnly(torch.autograd.Function):
    """No gradient comes back through an all-to-all, so a backward pass is refused."""

    @staticmethod
    def forward(ctx: object, call: "_Call", *inputs: Any) -> Tensor:
        return call.run()

    @staticmethod
    def backward(ctx: object, *gradients: Tensor) -> None:
        raise NotImplementedError("warpweft.distributed.moe has no backward pass")


@dataclass
class _Call:
    x: Tensor
    gate_up: Tensor | Layer
    down: Tensor | Layer
    weights: Tensor
    ids: Tensor
    experts: int
    group: dist.ProcessGroup | None
    activation: Activation

    def run(self) -> Tensor:
        sent, received = self.agree()
        x, ids, top = self.x, self.ids.flatten(), self.ids.shape[1]
        # Empty slots sort first, and stay here.
        slots = ids.argsort(stable=True)[len(ids) - sum(sent) :]
        their_ids = (
            self.exchange(ids[slots, None].int(), sent, received)
            - own_experts(self.experts, self.group).start
        )
        rows = self.exchange(x[slots // top], sent, received)
        outputs = self.exchange(
            self.run_experts(rows, rows.new_ones(their_ids.shape), their_ids), received, sent
        )

        terms = x.new_zeros(len(ids), x.shape[1]).index_copy_(0, slots, outputs)
        total, weights = (
            x.new_zeros(x.shape, dtype=torch.float32),
            self.weights.masked_fill(self.ids < 0, 0).float(),
        )
        for slot in range(top):
            total.addcmul_(terms[slot::top], weights[:, slot, None])
        return total.to(x.dtype)

    def run_experts(self, x: Tensor, weights: Tensor, ids: Tensor) -> Tensor:
        return _operations.moe(x, self.gate_up, self.down, weights, ids, activation=self.activation)

    def exchange(self, rows: Tensor, sent: list[int], received: list[int]) -> Tensor:
        arrived = rows.new_empty(sum(received), rows.shape[1])
        dist.all_to_all_single(arrived, rows, received, sent, group=self.group)
        return arrived

    def agree(self) -> tuple[list[int], list[int]]:
        """The slots that go to each rank and come from each. If any rank's arguments are bad, all raise."""
        rank, ranks = dist.get_rank(self.group), dist.get_world_size(self.group)
        device = "cuda" if dist.get_backend(self.group) == "nccl" else getattr(self.x, "device", "cpu")
        report, failure = torch.full([1 + ranks], _FAILED, device=device), None
        try:
            self.check()
            firsts = torch.tensor(_firsts(self.experts, self.group), device=device)
            owners = torch.bucketize(self.ids.flatten(), firsts, right=True)
            report[1:] = torch.bincount(owners, minlength=1 + ranks)[1:]
            report[0] = zlib.crc32(
                repr((self.experts, self.x.shape[1], self.x.dtype, self.activation)).encode()
            )
        except Exception as error:
            failure = error
        gathered = report.new_empty(ranks * len(report))
        dist.all_gather_into_tensor(gathered, report, group=self.group)
        if failure is not None:
            raise failure
        reports = gathered.view(ranks, -1).tolist()
        for other, (checksum, *_) in enumerate(reports):
            if checksum == _FAILED:
                raise RuntimeError(f"rank {other} has bad arguments")
            if checksum != reports[rank][0]:
                raise ValueError(f"rank {other} differs in experts, activation, or the size or type of x")
        return reports[rank][1:], [each[1 + rank] for each in reports]

    def check(self) -> None:
        tensors, own = (
            {"x": self.x, "weights": self.weights, "ids": self.ids},
            own_experts(self.experts, self.group),
        )
        for name, tensor in tensors.items():
            if not isinstance(tensor, Tensor) or tensor.ndim != 2 or len(tensor) != len(self.x):
                raise ValueError(f"{name} must be a tensor of two axes, with a row for each token")
        self.run_experts(*(tensor[:0] for tensor in tensors.values()))
        given = self.gate_up.shape[0] if len(self.gate_up.shape) == 3 else 1
        if given != own.stop - own.start:
            raise ValueError(f"gate_up has {given} experts, but this rank holds {own.stop - own.start}")
        if ((self.ids < -1) | (self.ids >= self.experts)).any():
            raise ValueError(f"ids has one that is neither -1 nor below {self.experts}")
