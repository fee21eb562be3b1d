"""Compares the granite example with transformers in float32, and prints a Markdown table.

    pip install torch transformers
    cargo build --release --example granite
    python examples/granite/compare.py --backends cpu wgpu

The reference reads the example's own continuation, so both see the same tokens at every step.
"""

import argparse
import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel

SYSTEM = "You are Granite, developed by IBM. You are a helpful AI assistant."
PROMPTS = [
    "Why is the sky blue?",
    "Write a Python function that reverses a string.",
    "Translate into German: The library opens at nine, and closes when it gets dark.",
]
INT4_GROUP_SIZE = 32
COLUMNS = [
    "Backend",
    "Experts",
    "Reference",
    "Largest difference",
    "Mean total variation",
    "Mean KL",
    "Same likeliest token",
    "Greedy tokens in common",
]


@dataclass(frozen=True)
class Answer:
    prompt: list[int]
    tokens: list[int]
    probabilities: torch.Tensor


def run_example(arguments: argparse.Namespace, backend: str, precision: str) -> list[Answer]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "trace.safetensors"
        command = [arguments.example, f"--model={arguments.model}", f"--max-tokens={arguments.tokens}"]
        command += [f"--system={SYSTEM}", f"--trace={path}", *(["--int4"] if precision == "int4" else [])]
        subprocess.run([*command, *PROMPTS], env={**os.environ, "WARPWEFT_BACKEND": backend}, check=True)
        trace = load_file(path)
        return [
            Answer(
                trace[f"{i}.prompt"].tolist(),
                trace[f"{i}.tokens"].tolist(),
                trace[f"{i}.probabilities"].double(),
            )
            for i in range(len(PROMPTS))
        ]


def encode_prompts(model: str) -> list[list[int]]:
    tokenizer = AutoTokenizer.from_pretrained(model)
    chats = [[{"role": "system", "content": SYSTEM}, {"role": "user", "content": text}] for text in PROMPTS]
    return tokenizer.apply_chat_template(chats, add_generation_prompt=True, return_dict=True)["input_ids"]


def round_experts(model: PreTrainedModel) -> None:
    """Rounds the experts, the only weights with three axes, as the example's --int4 does."""
    for weights in (weights for weights in model.parameters() if weights.ndim == 3):
        groups = weights.double().reshape(-1, INT4_GROUP_SIZE)
        below = -groups.amin(1, keepdim=True).clamp(max=0)
        scale = ((below + groups.amax(1, keepdim=True).clamp(min=0)) / 15).clamp(min=1e-30)
        point = (below / scale + 0.5).floor()
        codes = ((groups / scale.float()).round() + point).clamp(0, 15)
        weights.copy_(((codes - point) * scale.float().bfloat16()).reshape(weights.shape))


def continue_greedily(model: PreTrainedModel, prompt: list[int], tokens: int) -> list[int]:
    ids = torch.tensor([prompt])
    output = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=tokens, do_sample=False)
    return output[0, len(prompt) :].tolist()


def predict(model: PreTrainedModel, prompt: list[int], tokens: list[int]) -> torch.Tensor:
    """The probabilities before each of the tokens that follow the prompt."""
    logits = model(torch.tensor([prompt + tokens[:-1]])).logits
    return logits[0, len(prompt) - 1 :].double().softmax(-1)


def run_transformers(name: str, prompts: list[list[int]], tokens: int) -> list[Answer]:
    """What transformers itself makes of bf16, as a yardstick."""
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16)
    continuations = [continue_greedily(model, prompt, tokens) for prompt in prompts]
    return [Answer(prompt, new, predict(model, prompt, new)) for prompt, new in zip(prompts, continuations)]


def common_prefix(ours: list[int], theirs: list[int]) -> int:
    return next((i for i, (a, b) in enumerate(zip(ours, theirs)) if a != b), min(len(ours), len(theirs)))


def agreement(model: PreTrainedModel, answers: list[Answer], greedy: list[list[int]]) -> list[str]:
    ours = torch.cat([answer.probabilities for answer in answers])
    theirs = torch.cat([predict(model, answer.prompt, answer.tokens) for answer in answers])
    difference = (ours - theirs).abs()
    divergence = (theirs * (theirs / ours.clamp(min=torch.finfo(torch.float32).tiny)).log()).sum(-1)
    return [
        f"{difference.max():.4f}",
        f"{difference.sum(-1).mean() / 2:.4f}",
        f"{divergence.mean():.1e}",
        f"{(ours.argmax(-1) == theirs.argmax(-1)).sum()}/{len(ours)}",
        ", ".join(f"{common_prefix(a.tokens, tokens)}/{len(tokens)}" for a, tokens in zip(answers, greedy)),
    ]


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--model", default="ibm-granite/granite-3.1-1b-a400m-instruct", help="a name or a folder"
    )
    parser.add_argument("--backends", nargs="+", default=["cpu", "wgpu"], choices=["cpu", "wgpu", "cuda"])
    parser.add_argument("--tokens", type=int, default=16, help="the length of each continuation")
    parser.add_argument("--example", default="target/release/examples/granite", help="the built example")
    arguments = parser.parse_args()

    prompts = encode_prompts(arguments.model)
    runs = {
        (backend, precision): run_example(arguments, backend, precision)
        for precision in ("bf16", "int4")
        for backend in arguments.backends
    }
    if any([answer.prompt for answer in answers] != prompts for answers in runs.values()):
        raise SystemExit("the example's prompts differ from the chat template's")
    runs["transformers", "bf16"] = run_transformers(arguments.model, prompts, arguments.tokens)

    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    table = [COLUMNS, ["---"] * len(COLUMNS)]
    for reference in ("original", "rounded"):
        if reference == "rounded":
            round_experts(model)
        greedy = [continue_greedily(model, prompt, arguments.tokens) for prompt in prompts]
        for (backend, precision), answers in runs.items():
            if reference == "original" or precision == "int4":
                table.append([backend, precision, reference, *agreement(model, answers, greedy)])
    for row in table:
        print("|", " | ".join(row), "|")


if __name__ == "__main__":
    main()
