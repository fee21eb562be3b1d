"""Races a prompt through a few layers of Qwen3-30B-A3B with seeded weights, under warpweft and under PyTorch's own."""

import argparse
import statistics

import torch
import transformers

import warpweft.transformers  # noqa: F401

SIZES = {
    "hidden_size": 2048,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "head_dim": 128,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 768,
    "norm_topk_prob": True,
}
# The implementations of experts and of attention.
SIDES = [("grouped_mm", "sdpa"), ("warpweft", "warpweft")]
ROUNDS, RUNS = 4, 5


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=4)
    parser.add_argument("--tokens", type=int, default=4096)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    config = transformers.Qwen3MoeConfig(num_hidden_layers=arguments.layers, **SIZES)
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
        tokens = torch.randint(config.vocab_size, (1, arguments.tokens))

    times: dict[tuple[str, str], list[float]] = {side: [] for side in SIDES}
    logits = {}
    for side in (SIDES + SIDES[::-1]) * ROUNDS:
        model.set_experts_implementation(side[0])
        model.set_attn_implementation(side[1])
        logits[side] = model(tokens, logits_to_keep=1).logits.float()
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        for _ in range(RUNS):
            model(tokens, logits_to_keep=1)
        end.record()
        end.synchronize()
        times[side].append(start.elapsed_time(end) / RUNS)

    theirs, ours = (statistics.median(times[side]) for side in SIDES)
    difference = (logits[SIDES[1]] - logits[SIDES[0]]).norm() / logits[SIDES[0]].norm()
    print(f"grouped_mm and sdpa {theirs:.2f} ms, warpweft {ours:.2f} ms: {theirs / ours:.2f} times as fast")
    print(f"The last logits differ by {difference:.1e} of their length.")


if __name__ == "__main__":
    main()
