"""Compares the granite example with transformers in float32, and prints a Markdown table.

    pip install torch transformers gguf
    cargo build --release --example granite
    python examples/granite/compare.py --backends cpu wgpu

The reference reads the example's own continuation, so both see the same tokens at every step.
"""

import argparse
import copy
import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import from_gguf
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel

SYSTEM = "You are Granite, developed by IBM. You are a helpful AI assistant."
PROMPTS = [
    "Why is the sky blue?",
    "Write a Python function that reverses a string.",
    "Translate into German: The library opens at nine, and closes when it gets dark.",
]
LONG_PROMPT = (
    " ".join(f"Shelf {n} holds {n * 37 % 91} books." for n in range(100)) + " Which shelf holds the most?"
)
INT4_GROUP_SIZE = 32
COLUMNS = [
    "Run",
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


def run_example(arguments: argparse.Namespace, run: str, texts: list[str]) -> list[Answer]:
    backend, _, activations = run.partition(":")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "trace.safetensors"
        command = [arguments.example, f"--model={arguments.model}", f"--max-tokens={arguments.tokens}"]
        command += [f"--system={SYSTEM}", f"--trace={path}", *(["--int4"] if arguments.int4 else [])]
        command += [f"--activations={activations}"] if activations else []
        subprocess.run([*command, *texts], env={**os.environ, "WARPWEFT_BACKEND": backend}, check=True)
        trace = load_file(path)
        return [
            Answer(
                trace[f"{i}.prompt"].tolist(),
                trace[f"{i}.tokens"].tolist(),
                trace[f"{i}.probabilities"].double(),
            )
            for i in range(len(texts))
        ]


def encode_prompts(model: str, texts: list[str]) -> list[list[int]]:
    tokenizer = AutoTokenizer.from_pretrained(model)
    chats = [[{"role": "system", "content": SYSTEM}, {"role": "user", "content": text}] for text in texts]
    return tokenizer.apply_chat_template(chats, add_generation_prompt=True, return_dict=True)["input_ids"]


def round_experts(model: PreTrainedModel) -> None:
    """Rounds the experts, the only weights with three axes, as the example's --int4 does."""
    for weights in (weights for weights in model.parameters() if weights.ndim == 3):
        groups = weights.double().reshape(-1, INT4_GROUP_SIZE)
        below = -groups.amin(1, keepdim=True).clamp(max=0)
        scale = ((below + groups.amax(1, keepdim=True).clamp(min=0)) / 15).clamp(min=1e-30)
        point = (below / scale + 0.5).floor()
        codes = ((groups / scale.float()).round() + point).clamp(0, 15)
        weights.copy_(((codes - point) * scale.float()).reshape(weights.shape))


def continue_greedily(model: PreTrainedModel, prompt: list[int], tokens: int) -> list[int]:
    ids = torch.tensor([prompt])
    output = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=tokens, do_sample=False)
    return output[0, len(prompt) :].tolist()


def predict(model: PreTrainedModel, prompt: list[int], tokens: list[int]) -> torch.Tensor:
    """The probabilities before each of the tokens that follow the prompt."""
    logits = model(torch.tensor([prompt + tokens[:-1]])).logits
    return logits[0, len(prompt) - 1 :].double().softmax(-1)


def run_transformers(wide: PreTrainedModel, prompts: list[list[int]], tokens: int) -> list[Answer]:
    """What transformers itself makes of bf16, as a yardstick."""
    model = copy.deepcopy(wide)
    # The rotary embedding's frequencies are no parameters, and stay f32.
    for weights in model.parameters():
        weights.data = weights.data.bfloat16()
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


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add(
        "--model", default="ibm-granite/granite-3.1-1b-a400m-instruct", help="a name, a folder or a GGUF file"
    )
    add("--backends", nargs="+", default=["cpu", "wgpu"], help="each may name its activations, as in cpu:f32")
    add("--tokens", type=int, default=16, help="the length of each continuation")
    add("--long", action="store_true", help="take one prompt that the example reads in several pieces")
    add("--int4", action="store_true", help="round the experts to 4 bits, on both sides")
    add("--example", default="target/release/examples/granite", help="the built example")
    return parser.parse_args()


@torch.no_grad()
def main() -> None:
    arguments = parse_arguments()
    texts = [LONG_PROMPT] if arguments.long else PROMPTS
    runs = {backend: run_example(arguments, backend, texts) for backend in arguments.backends}
    prompts = [answer.prompt for answer in runs[arguments.backends[0]]]
    if arguments.model.lower().endswith(".gguf"):
        model = from_gguf.build(*from_gguf.read(arguments.model), torch.float32)
    elif prompts == encode_prompts(arguments.model, texts):
        model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    else:
        raise SystemExit("the example's prompts differ from the chat template's")
    if arguments.int4:
        round_experts(model)

    runs["transformers in bf16"] = run_transformers(model, prompts, arguments.tokens)
    greedy = [continue_greedily(model, prompt, arguments.tokens) for prompt in prompts]
    rows = [[name, *agreement(model, answers, greedy)] for name, answers in runs.items()]
    for row in [COLUMNS, ["---"] * len(COLUMNS), *rows]:
        print("|", " | ".join(row), "|")


if __name__ == "__main__":
    main()
