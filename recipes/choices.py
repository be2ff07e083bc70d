"""Records the experts and keys that transformers chooses for a reference's sequences, and how close each choice was.

Usage: choices.py MODEL.gguf EXPECTED.json OUT.json.gz.  It stops unless the run gives the reference's own figures.

For each sequence and layer the output has a string for each position, with a letter for each candidate: upper case if it
was chosen. The nth letter after "a" says that a change of 2^-n of the scores' standard deviation would flip it.
"""

import gzip
import itertools
import json
import sys
from collections.abc import Callable
from typing import Any

import torch
from reference import build, logprobs, read

Layers = dict[str, dict[str, list[Any]]]


class TopKInputs(torch.overrides.TorchFunctionMode):
    """Keeps what each top-k was taken of: the modules return only the winners."""

    def __init__(self) -> None:
        super().__init__()
        self.inputs: list[torch.Tensor] = []

    def __torch_function__(self, func: Callable[..., Any], types: object, args: tuple[Any, ...] = (),
                           kwargs: dict[str, Any] | None = None) -> object:
        if func in (torch.topk, torch.Tensor.topk):
            self.inputs.append(args[0])
        return func(*args, **(kwargs or {}))


def as_mask(indices: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
    return torch.zeros_like(scores, dtype=torch.bool).scatter(-1, indices.long(), True)


def margins(scores: torch.Tensor, chosen: torch.Tensor) -> torch.Tensor:
    """Each score's distance to the nearest one on the other side of the cut."""
    worst_in = scores.masked_fill(~chosen, torch.inf).amin(-1, keepdim=True)
    best_out = scores.masked_fill(chosen, -torch.inf).amax(-1, keepdim=True)
    return torch.where(chosen, scores - best_out, worst_in - scores)


def margins_in_groups(scores: torch.Tensor, group_scores: torch.Tensor, used: int, chosen: torch.Tensor) -> torch.Tensor:
    """An expert also flips if its group or another does: the least change over every choice of groups."""
    groups = group_scores.shape[-1]
    least = torch.full_like(scores, torch.inf)
    for kept in itertools.combinations(range(groups), used):
        allowed = as_mask(torch.tensor(kept), group_scores[0])
        cost = (group_scores[:, ~allowed].amax(-1) - group_scores[:, allowed].amin(-1)).clamp(min=0)[:, None]
        masked = scores.masked_fill(~allowed.repeat_interleave(scores.shape[-1] // groups), -torch.inf)
        then = as_mask(masked.topk(int(chosen[0].sum())).indices, scores)
        least = least.minimum(torch.where(then != chosen, cost, margins(masked, then).maximum(cost)))
    return least


def spell(scores: torch.Tensor, chosen: torch.Tensor, margin: torch.Tensor) -> str:
    letters = (-(margin / scores.std()).log2()).floor().clamp(0, 25).int() + torch.where(chosen, ord("A"), ord("a"))
    return bytes(letters.tolist()).decode()


def describe_router(module: torch.nn.Module, inputs: list[torch.Tensor], output: tuple[torch.Tensor, ...]) -> dict[str, list[Any]]:
    _, weights, indices = output
    chosen = as_mask(indices, inputs[-1])
    if (getattr(module, "num_group", None) or 1) > 1:
        by_group, group_scores, _ = inputs
        scores = by_group.flatten(1)
        margin = margins_in_groups(scores, group_scores, module.topk_group, chosen)
    else:
        scores, margin = inputs[-1], margins(inputs[-1], chosen)
    in_order = weights.gather(-1, indices.argsort(-1))
    return {"experts": [spell(*row) for row in zip(scores, chosen, margin, strict=True)],
            "weights": [[float(f"{weight:.6g}") for weight in row] for row in in_order.tolist()]}


def describe_indexer(module: torch.nn.Module, inputs: list[torch.Tensor], output: torch.Tensor) -> dict[str, list[Any]]:
    """The candidates are keys, or finished pools. A position that sees no more than top-k has an empty string."""
    pool = getattr(module, "index_kpool", 1)
    wanted = module.index_topk // pool
    keys = []
    for position, (row, indices) in enumerate(zip(inputs[-1][0], output[0], strict=True)):
        seen = (position + 1) // pool
        if seen <= wanted:
            keys.append("")
            continue
        scores = row[:seen]
        chosen = as_mask(indices[(indices >= 0) & (indices < seen * pool)] // pool, scores)
        keys.append(spell(scores, chosen, margins(scores, chosen)))
    return {"keys": keys}


def record(model: torch.nn.Module, tokens: list[int]) -> tuple[torch.Tensor, Layers]:
    layers: Layers = {}
    seen = TopKInputs()

    def watch(layer: str, describe: Callable[..., dict[str, list[Any]]]) -> Callable[..., None]:
        def hook(module: torch.nn.Module, _: object, output: object) -> None:
            layers.setdefault(layer, {}).update(describe(module, list(seen.inputs), output))
            seen.inputs.clear()
        return hook

    choosers = {"mlp.gate": describe_router, "self_attn.indexer": describe_indexer}
    hooks = [module.register_forward_hook(watch(name.split(".")[2], describe))
             for name, module in model.named_modules() for suffix, describe in choosers.items() if name.endswith(suffix)]
    with seen:
        result = logprobs(model, tokens)
    for hook in hooks:
        hook.remove()
    return result, layers


def write_choices(path: str, expected: str, out: str) -> None:
    model = build(*read(path))
    with open(expected) as file:
        sequences = json.load(file)["sequences"]
    choices = []
    for sequence in sequences:
        result, layers = record(model, sequence["tokens"])
        gap = (result.gather(-1, torch.tensor(sequence["topIds"])) - torch.tensor(sequence["topLogprobs"])).abs().max()
        if gap > 0.001:
            sys.exit(f"this run differs from {expected} by {gap:.4f}, so its choices are not that reference's")
        choices.append(layers)
    with open(out, "wb") as file:
        file.write(gzip.compress(json.dumps(choices, separators=(",", ":")).encode(), mtime=0))


if __name__ == "__main__":
    write_choices(*sys.argv[1:])
