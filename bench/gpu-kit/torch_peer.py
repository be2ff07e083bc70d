"""Times PyTorch's float16 matmul and attention. Each argument is a shape: `PlainWork` in plain-work.ts.

The method is that of our own kernels: a graph of calls that each have their own weights or keys, between two events,
after a sweep that empties the L2 cache.
"""

from __future__ import annotations

import json
import statistics
import sys
from collections.abc import Callable
from typing import Any

MAX_CALLS = 24
MAX_BYTES = 4 << 30
SWEEP_BYTES = 1 << 30
ROUNDS = 5


def emit(key: str, value: object) -> None:
    print("@result " + json.dumps([key, value]), flush=True)


try:
    import torch
except ImportError:
    emit("skipped", "PyTorch is not installed")
    sys.exit(0)


def halves(*shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.float16, device="cuda")


def work_of(shape: dict[str, Any]) -> tuple[Callable[[torch.Tensor], torch.Tensor], tuple[int, ...]]:
    """A function of the weights or keys, and their shape."""
    if shape["kind"] == "attention":
        queries = halves(shape["sequences"], 1, shape["queries"], shape["keyWidth"])
        attend = torch.nn.functional.scaled_dot_product_attention
        keys_shape = (shape["sequences"], 1, shape["keys"], shape["keyWidth"])
        return lambda keys: attend(queries, keys, keys[..., : shape["valueWidth"]]), keys_shape
    groups = (shape["groups"],) if shape["groups"] > 1 else ()
    inputs = halves(*groups, shape["m"], shape["k"])
    return lambda weights: inputs @ weights.transpose(-1, -2), (*groups, shape["n"], shape["k"])


def seconds_for(shape: dict[str, Any], sweep: torch.Tensor) -> float:
    work, operand_shape = work_of(shape)
    first = halves(*operand_shape)
    calls = max(1, min(MAX_CALLS, MAX_BYTES // (2 * first.numel())))
    operands = [first] + [first.clone() for _ in range(calls - 1)]

    # Libraries set themselves up on a first call, which must not be captured.
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        work(first)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        for operand in operands:
            work(operand)
    graph.replay()

    times: list[float] = []
    for _ in range(ROUNDS):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        sweep.zero_()
        start.record()
        graph.replay()
        end.record()
        torch.cuda.synchronize()
        times.append(start.elapsed_time(end) / 1e3 / calls)
    return statistics.median(times)


def main() -> int:
    if not torch.cuda.is_available():
        emit("skipped", "PyTorch sees no GPU")
        return 0
    emit("version", str(torch.__version__))
    sweep = torch.empty(SWEEP_BYTES // 4, dtype=torch.int32, device="cuda")
    status = 0
    for text in sys.argv[1:]:
        try:
            emit(text, seconds_for(json.loads(text), sweep))
        except RuntimeError as error:
            emit(text, f"failed: {error}"[:300])
            status = 1
    return status


sys.exit(main())
