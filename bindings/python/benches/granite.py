"""Generates with the real Granite on the CPU, and prints the tokens, the rate and the most memory of the process.

Run it with and without --warpweft.
"""

import argparse
import re
import resource
import threading
import time
from pathlib import Path

import torch
import transformers

PROMPTS = [
    "Why is the sky blue?",
    "Write a Python function that reverses a string.",
    "Translate into German: The library opens at nine, and closes when it gets dark.",
]
LONG_PROMPT = " ".join(f"Shelf {n} holds {n * 37 % 91} books." for n in range(100)) + " Which holds the most?"
TOKENS = 24


def watch_allocations(peak: list[int]) -> None:
    """Linux keeps only the peak that includes mapped files."""
    while True:
        kibibytes = re.findall(r"RssAnon:\s+(\d+)", Path("/proc/self/status").read_text())[0]
        peak[0] = max(peak[0], int(kibibytes))
        time.sleep(0.003)


def main() -> None:
    allocated = [0]
    threading.Thread(target=watch_allocations, args=[allocated], daemon=True).start()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="ibm-granite/granite-3.1-1b-a400m-instruct")
    parser.add_argument("--dtype", default="bfloat16")
    parser.add_argument("--warpweft", action="store_true")
    parser.add_argument("--long", action="store_true", help="take one prompt of about 1,100 tokens")
    arguments, options = parser.parse_args(), {}
    if arguments.warpweft:
        import warpweft.transformers  # noqa: F401

        options = {"experts_implementation": "warpweft", "attn_implementation": "warpweft"}
    model = transformers.AutoModelForCausalLM.from_pretrained(
        arguments.model, dtype=arguments.dtype, **options
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model, padding_side="left")
    chats = [
        [{"role": "user", "content": prompt}] for prompt in ([LONG_PROMPT] if arguments.long else PROMPTS)
    ]
    start, count = time.perf_counter(), 0
    for batch in [chats] if arguments.long else [*([chat] for chat in chats), chats]:
        inputs = tokenizer.apply_chat_template(
            batch, add_generation_prompt=True, padding=True, return_tensors="pt"
        )
        new: torch.Tensor = model.generate(**inputs, max_new_tokens=TOKENS, do_sample=False)[
            :, inputs["input_ids"].shape[1] :
        ]
        print(*map(repr, tokenizer.batch_decode(new)), sep="\n")
        count += new.numel()
    rate, kibibytes = (
        count / (time.perf_counter() - start),
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
    )
    print(f"{rate:.1f} tokens a second, prompts included, in at most {kibibytes >> 10} MiB")
    print(f"of which at most {allocated[0] >> 10} MiB were allocated")


if __name__ == "__main__":
    main()
