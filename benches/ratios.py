"""Which peer each case is held against, and the ratios in a table of times."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

Case = dict[str, Any]
Row = dict[str, str]
Workloads = dict[str, list[Case]]

OURS = "warpweft-"
OTHER_BUILD = "other-build"
SUITES = "ragged", "grouped", "softmax", "w4a4", "w4a16", "rows", "moe", "attention", "linear"
# A mixture of experts is generating when its experts have at most this many rows on average.
DECODE_ROWS = 16


@dataclass(frozen=True)
class Contest:
    """Some cases of a suite, against the fastest of `peers` on each, or else against our own bf16."""

    title: str
    suite: str
    against: str
    peers: tuple[str, ...]
    covers: Callable[[Case], bool] = lambda case: True
    charted: bool = True
    # The least geometric mean and the least worst case.
    target: tuple[float, float] | None = None
    # The forms of ours that take part. A comparison runs the first unless told otherwise.
    forms: tuple[str, ...] = ("bf16", "f16", "f32")

    def includes(self, case: Case) -> bool:
        """The cases of the CPU and of Vulkan are named so, and have peers of their own."""
        agrees = (is_named(start)(case) == (self.peers in peers) for start, peers in OWN_PEERS.items())
        is_its_kind = self.peers == (OTHER_BUILD,) or all(agrees)
        return is_its_kind and self.covers(case)

    @property
    def compares_rates(self) -> bool:
        """A copy moves other bytes than a task does, so their times cannot be compared."""
        return self.peers == COPY[1]


def is_dense(case: Case) -> bool:
    return len(case["rows"]) == 1


def is_mixture(case: Case) -> bool:
    return not is_dense(case)


def is_decode(case: Case) -> bool:
    return is_mixture(case) and statistics.mean(case["rows"]) <= DECODE_ROWS


def is_named(start: str) -> Callable[[Case], bool]:
    return lambda case: case["name"].startswith(start)


def m_within(least: int, most: float = math.inf) -> Callable[[Case], bool]:
    return lambda case: least <= case["m"] <= most and not is_named("layer-")(case)


def is_no_router(case: Case) -> bool:
    """The sweep over the number of experts is a contest of its own."""
    return not is_named("experts-")(case)


def is_cube(case: Case) -> bool:
    return case["m"] == case["n"] == case["k"]


def tokens_within(least: int, most: float = math.inf) -> Callable[[Case], bool]:
    return lambda case: least <= case["tokens"] <= most


def is_square(case: Case) -> bool:
    return case["rows"] == case["columns"] == 4096


def is_prompt(case: Case) -> bool:
    return case["m"] > 1


def is_generating(in_pages: bool) -> Callable[[Case], bool]:
    return lambda case: not is_prompt(case) and bool(case.get("page")) == in_pages


CUTLASS = "CUTLASS grouped", ("cutlass-grouped-bf16",)
CUTLASS_FP8 = "CUTLASS grouped fp8, row scales", ("cutlass-grouped-fp8-rowwise",)
CUBLAS_GROUPS = "cuBLAS, grouped or looped", ("cublas-grouped-bf16", "cublas-loop-bf16")
PYTORCH = "PyTorch, eager or compiled", ("torch-eager", "torch-compile")
GEMM_ALONE = "cuBLAS's GEMM alone", ("cublas-gemm-alone",)
INT8 = "cuBLASLt int8", ("cublaslt-int8",)
BF16 = "cuBLAS bf16", ("cublas-bf16",)
INT4_OR_BF16 = "cuBLAS bf16 or PyTorch's int4", ("cublas-bf16", "torch-int4pack")
COPY = "a device copy's rate", ("torch-copy",)
CUDNN = "cuDNN", ("cudnn",)
FLASH = "FlashAttention-2", ("flash-attention-2",)
ONNX = "ONNX Runtime's MatMulNBits", ("onnxruntime-f32",)
ONNX_INT8 = "MatMulNBits at accuracy_level 4", ("onnxruntime-int8",)
NUMPY = "NumPy in f32", ("numpy-f32",)
LLAMA = {name: ("llama.cpp's Vulkan", (f"llama.cpp-{name}",)) for name in ("q4_0", "q4_k", "f16", "bf16")}
OWN_PEERS = {
    "cpu-": [peers for _, peers in (ONNX, ONNX_INT8, NUMPY)],
    "vulkan-": [peers for _, peers in LLAMA.values()],
}
FORMATS = "q4_k", "q6_k", "q8_0", "w8a16", "nvfp4"

CONTESTS = [
    Contest("Products of experts", "ragged", *CUTLASS, is_mixture, target=(1.10, 0.95)),
    Contest("Dense", "ragged", "cuBLAS", ("cublas-loop-bf16",), is_dense, target=(0.95, 0.90)),
    Contest("Groups of any shape", "grouped", *CUBLAS_GROUPS, target=(1.7, 0.95)),
    Contest("f16, ragged", "ragged", "our bf16", (), charted=False, forms=("f16",)),
    Contest("f16, grouped", "grouped", "our bf16", (), charted=False, forms=("f16",)),
    Contest("GEMM + softmax", "softmax", *PYTORCH, is_no_router, target=(1.5, 0.95)),
    Contest("Routers of 32 to 512 experts", "softmax", *PYTORCH, is_named("experts-"), target=(1.10, 0.95)),
    Contest("GEMM + softmax", "softmax", *GEMM_ALONE, is_no_router, charted=False),
    Contest(
        "logsumexp",
        "softmax",
        *GEMM_ALONE,
        lambda case: case["name"] == "vocab-llama",
        charted=False,
        target=(1 / 1.1, 1 / 1.1),
        forms=("logsumexp", "f16-logsumexp"),
    ),
    Contest("W4A4", "w4a4", *INT8, target=(1.05, 0.85)),
    Contest("W4A4, M = 128", "w4a4", *INT8, m_within(128, 128), charted=False, target=(1.25, 1.0)),
    Contest("W4A16, M up to 16", "w4a16", *BF16, m_within(1, 16), target=(2.8, 2.0)),
    Contest("W4A16, M = 17 to 255", "w4a16", *BF16, m_within(17, 255), target=(2.0, 1.3)),
    Contest("W4A16, M from 256", "w4a16", *BF16, m_within(256), target=(0.9, 0.75)),
    Contest("W4A16, small layers", "w4a16", *INT4_OR_BF16, is_named("layer-"), target=(1.25, 0.92)),
    Contest(
        "Other weights, M = 2048",
        "w4a16",
        *BF16,
        m_within(2048),
        charted=False,
        target=(0.85, 0.85),
        forms=FORMATS,
    ),
    Contest("4-bit experts, generating", "ragged", *CUTLASS, is_decode, target=(2.5, 2.5), forms=("w4a16",)),
    Contest("Blockwise fp8 experts", "ragged", *CUTLASS_FP8, is_mixture, target=(1.6, 1.0), forms=("fp8",)),
    Contest("MXFP4 experts, generating", "ragged", *CUTLASS, is_decode, target=(2.5, 2.5), forms=("mxfp4",)),
    Contest("Tasks, 4096x4096", "rows", *COPY, is_square, target=(0.8, 0.8)),
    Contest("Tasks, other shapes", "rows", *COPY, lambda case: not is_square(case), charted=False),
    Contest("MoE layer", "moe", *PYTORCH, target=(1.45, 1.10)),
    Contest("MoE layer, one token", "moe", *PYTORCH, tokens_within(1, 1), charted=False, target=(1.70, 1.25)),
    Contest(
        "MoE layer, from 4,096 tokens",
        "moe",
        *PYTORCH,
        tokens_within(4096),
        charted=False,
        target=(1.45, 1.10),
    ),
    Contest("MoE layer, 4-bit", "moe", *PYTORCH, tokens_within(1, 32), target=(3.5, 2.5), forms=("w4a16",)),
    Contest("MoE layer, fp8", "moe", *PYTORCH, tokens_within(4096), target=(2.0, 1.6), forms=("fp8",)),
    Contest("Attention, prompts", "attention", *CUDNN, is_prompt, target=(1.0, 0.85)),
    Contest(
        "Attention, mma family",
        "attention",
        *FLASH,
        is_prompt,
        charted=False,
        target=(0.95, 0.80),
        forms=("mma", "f16-mma"),
    ),
    Contest("Attention, generating", "attention", *CUDNN, is_generating(False), target=(1.0, 0.90)),
    Contest("Attention, from pages", "attention", *CUDNN, is_generating(True), target=(0.92, 0.80)),
    Contest("Linear layers", "linear", *BF16, lambda case: not is_cube(case), target=(1.03, 0.90)),
    Contest(
        "Linear layers, mma family",
        "linear",
        *BF16,
        lambda case: not is_cube(case),
        charted=False,
        target=(0.72, 0.52),
        forms=("mma", "f16-mma"),
    ),
    Contest("MXFP4 by MXFP4", "linear", *BF16, is_cube, charted=False, target=(0.7, 0.7), forms=("mx",)),
    Contest("WGSL, Q4_0", "w4a16", *LLAMA["q4_0"], target=(1.3, 0.85), forms=("f16", "bf16", "f16-int8")),
    Contest("WGSL, Q4_K", "w4a16", *LLAMA["q4_k"], target=(1.3, 0.85), forms=("q4_k-f16", "q4_k")),
    Contest("WGSL, f16", "linear", *LLAMA["f16"], target=(1.3, 0.95), forms=("f16",)),
    Contest("WGSL, bf16", "linear", *LLAMA["bf16"], target=(1.1, 0.80), forms=("bf16",)),
    Contest(
        "Q4_0 to 16 rows, the baseline tier's target",
        "w4a16",
        *LLAMA["q4_0"],
        m_within(1, 16),
        charted=False,
        target=(0.9, 0.70),
        forms=("f16",),
    ),
    Contest("CPU, 4-bit weights", "w4a16", *ONNX, target=(1.2, 0.95), forms=("f32",)),
    Contest("CPU, int8 activations", "w4a16", *ONNX_INT8, target=(1.0, 0.80), forms=("f32-int8",)),
    Contest("CPU, bf16, one row", "linear", *NUMPY, target=(1.6, 1.6), forms=("bf16",)),
]

TYPES = "bf16", "f16", "f32", "fp8", "mx", "w4a16", "mxfp4", *FORMATS
BUILD_CONTESTS = [Contest(suite, suite, "the other build", (OTHER_BUILD,), forms=TYPES) for suite in SUITES]


def contests_of(suite: str, case: Case) -> list[Contest]:
    return [contest for contest in CONTESTS if contest.suite == suite and contest.includes(case)]


def needed_peers(suite: str, case: Case) -> set[str]:
    return {peer for contest in contests_of(suite, case) for peer in contest.peers}


def peers_of_form(suite: str, case: Case, form: str) -> set[str]:
    return {peer for contest in contests_of(suite, case) if form in contest.forms for peer in contest.peers}


def needed_forms(suite: str, case: Case) -> set[str]:
    return {contest.forms[0] for contest in contests_of(suite, case)}


def split_side(side: str) -> tuple[str, str]:
    """Our bf16 column on the same backend, and the form: `warpweft-cuda-f16` is f16."""
    backend, _, form = side.removeprefix(OURS).partition("-")
    return OURS + backend, form or "bf16"


@dataclass(frozen=True)
class Standing:
    """How one of our columns fares in a contest. A ratio is our speed over the peer's."""

    contest: Contest
    side: str
    ratios: dict[str, float]
    cases: int
    absent_peers: set[str]

    @property
    def mean(self) -> float:
        return statistics.geometric_mean(self.ratios.values())

    @property
    def worst(self) -> str:
        return min(self.ratios, key=self.ratios.__getitem__)

    @property
    def caveat(self) -> str:
        """What the mean leaves out, if anything."""
        some_cases = [f"{len(self.ratios)} of {self.cases} cases"] if len(self.ratios) < self.cases else []
        return ", ".join(some_cases + [f"without {peer}" for peer in sorted(self.absent_peers)])

    @property
    def verdict(self) -> str:
        """The target, and whether it holds. Only a whole contest can meet one."""
        if self.contest.target is None:
            return ""
        mean, worst = self.contest.target
        holds = self.mean >= mean and self.ratios[self.worst] >= worst
        return f"{mean:.2f}, {worst:.2f}: " + ("MISSED" if not holds else "so far" if self.caveat else "met")


def speed(row: Row, by_rate: bool) -> float:
    return float(row["tera_bytes_per_s"] or 0) if by_rate else 1 / float(row["us"])


def standings(rows: Iterable[Row], workloads: Workloads) -> list[Standing]:
    # By suite, case, and the side of ours that the time was raced beside. A blank stands for any.
    times: dict[tuple[str, str, str], dict[str, Row]] = defaultdict(dict)
    for row in rows:
        times[row["suite"], row["case"], row["beside"]][row["peer"]] = row
    sides = sorted({peer for case in times.values() for peer in case if peer.startswith(OURS)})
    found = []
    for contest in CONTESTS + BUILD_CONTESTS:
        names = [case["name"] for case in workloads.get(contest.suite, []) if contest.includes(case)]
        for side in sides:
            plain, form = split_side(side)
            if form not in contest.forms:
                continue
            ratios, absent = {}, set()
            for name in names:
                race = times[contest.suite, name, ""] | times[contest.suite, name, side]
                speeds = {peer: speed(row, contest.compares_rates) for peer, row in race.items()}
                rivals = [speeds[peer] for peer in contest.peers or (plain,) if speeds.get(peer)]
                if rivals and speeds.get(side):
                    ratios[name] = speeds[side] / max(rivals)
                    absent |= set(contest.peers) - set(race)
            if ratios:
                found.append(Standing(contest, side, ratios, len(names), absent))
    return found


def case_line(ours: Row, peers: list[Row]) -> str:
    """Our time on a case, and our speed as a multiple of each peer's."""

    def ratio(peer: Row) -> float:
        by_rate = peer["peer"] in COPY[1]
        return speed(ours, by_rate) / speed(peer, by_rate)

    column, unit = ("tera_bytes_per_s", "TB/s") if ours["suite"] == "rows" else ("tera_ops_per_s", "Top/s")
    ratios = "".join(f"{ratio(peer):.2f}x {peer['peer']}  " for peer in peers)
    name = f"{ours['suite']:<7} {ours['case']:<28}{split_side(ours['peer'])[1]:<10}"
    return (
        f"{name}{float(ours['us']):>10.2f} us {float(ours[column]):>7.2f} {unit:<5}  {ratios}{ours['kernel']}"
    )


def summary(found: list[Standing]) -> str:
    table = [("cases", "ours", "against", "geometric mean", "worst case", "target", "")]
    for s in found:
        worst = f"{s.ratios[s.worst]:.2f} {s.worst}"
        mean = f"{s.mean:.2f}"
        table.append((s.contest.title, s.side, s.contest.against, mean, worst, s.verdict, s.caveat))
    widths = [max(map(len, column)) for column in zip(*table)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)
