"""Reference log-probabilities for GLM-5.3-Flash's MTP block, which transformers lacks. The trunk is transformers'.

Usage: reference_mtp.py MODEL.gguf EXPECTED.json OUT.json.  For prefixes of the first sequence it gives the best tokens of
two draft passes. The second pass reads the first one's state, and the same token again.
"""

import json
import sys
from typing import Any

import torch
from reference import TOP, Tensors, build, read

PREFIX_STEP = 5


class Block:
    """One plain residual, MLA without RoPE over a pooled selection, and clamped experts. Nothing is cached or absorbed."""

    def __init__(self, meta: dict[str, Any], tensors: Tensors) -> None:
        self.layer = meta["block_count"] - meta["nextn_predict_layers"]
        self.meta = meta
        self.w = {name.removeprefix(f"blk.{self.layer}.").removesuffix(".weight"): x for name, x in tensors.items()}

    def norm(self, x: torch.Tensor, name: str) -> torch.Tensor:
        return x * (x.square().mean(-1, keepdim=True) + self.meta["attention.layer_norm_rms_epsilon"]).rsqrt() * self.w[name]

    def visible(self, h: torch.Tensor, lora: torch.Tensor) -> torch.Tensor:
        """Which positions the last one attends to."""
        w, pool = self.w, self.meta["attention.indexer.kpool"]
        ended = len(h) // pool * pool
        keys = torch.nn.functional.layer_norm(h @ w["indexer.attn_k"].T, w["indexer.k_norm"].shape, w["indexer.k_norm"],
                                              w["indexer.k_norm.bias"], 1e-6)
        gates = (h @ w["indexer_compressor_gate"].T)[:ended].unflatten(0, (-1, pool)) + w["indexer_compressor_ape"]
        pooled = (gates.softmax(1) * keys[:ended].unflatten(0, (-1, pool))).sum(1)
        queries = (w["indexer.attn_q_b"] @ lora).view(-1, keys.shape[-1])
        scores = (w["indexer.proj"] @ h[-1]) @ (queries @ pooled.T).relu()
        best = scores.topk(min(len(scores), self.meta["attention.indexer.top_k"] // pool)).indices
        positions = torch.arange(len(h))
        return torch.isin(positions // pool, best) | (positions >= ended)

    def attend(self, h: torch.Tensor) -> torch.Tensor:
        w = self.w
        lora = self.norm(w["attn_q_a"] @ h[-1], "attn_q_a_norm")
        latents = self.norm(h @ w["attn_kv_a_mqa"].T, "attn_kv_a_norm")[self.visible(h, lora)]
        keys, values = latents @ w["attn_k_b"], latents @ w["attn_v_b"].mT
        queries = (w["attn_q_b"] @ lora).view(len(keys), 1, -1)
        return w["attn_output"] @ ((queries @ keys.mT / keys.shape[-1] ** 0.5).softmax(-1) @ values).flatten()

    def feed_forward(self, h: torch.Tensor) -> torch.Tensor:
        w, meta = self.w, self.meta

        def mlp(gate: torch.Tensor, up: torch.Tensor, down: torch.Tensor, limit: float) -> torch.Tensor:
            return down @ (torch.nn.functional.silu((gate @ h).clamp(max=limit)) * (up @ h).clamp(-limit, limit))

        parts = ("gate", "up", "down")
        scores = (w["ffn_gate_inp"] @ h).sigmoid()
        chosen = (scores + w["exp_probs_b.bias"]).topk(meta["expert_used_count"]).indices
        shares = meta["expert_weights_scale"] * scores[chosen] / scores[chosen].sum()
        routed = (share * mlp(*(w[f"ffn_{part}_exps"][expert] for part in parts), meta["swiglu_clamp_exp"][self.layer])
                  for expert, share in zip(chosen, shares, strict=True))
        return sum(routed, mlp(*(w[f"ffn_{part}_shexp"] for part in parts), meta["swiglu_clamp_shexp"][self.layer]))

    def last_state(self, tokens: list[int], states: torch.Tensor) -> torch.Tensor:
        """Row t reads a state and the token that follows it."""
        joined = torch.cat([self.norm(self.w["token_embd"][tokens], "nextn.enorm"), self.norm(states, "nextn.hnorm")], -1)
        inputs = joined @ self.w["nextn.eh_proj"].T
        x = inputs[-1] + self.attend(self.norm(inputs, "attn_norm"))
        return self.norm(x + self.feed_forward(self.norm(x, "ffn_norm")), "nextn.shared_head_norm")


def write_reference(path: str, expected: str, out: str) -> None:
    meta, tensors = read(path)
    with open(expected) as file:
        tokens = json.load(file)["sequences"][0]["tokens"]
    block, drafts = Block(meta, tensors), []
    with torch.no_grad():
        trunk = build(meta, tensors).model(torch.tensor([tokens]), use_cache=False).last_hidden_state[0]
        for length in range(1, len(tokens) - 1, PREFIX_STEP):
            following, states, passes = tokens[1:length + 1], trunk[:length], []
            for _ in range(2):
                state = block.last_state(following, states)
                top = (tensors["output.weight"] @ state).log_softmax(-1).topk(TOP)
                passes.append({"ids": top.indices.tolist(), "logprobs": top.values.double().round(decimals=4).tolist()})
                following, states = [*following, following[-1]], torch.cat([states, state[None]])
            drafts.append({"length": length, "passes": passes})
    with open(out, "w") as file:
        json.dump(drafts, file, separators=(",", ":"))


if __name__ == "__main__":
    write_reference(*sys.argv[1:])
