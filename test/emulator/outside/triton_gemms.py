"""Usage: triton_gemms.py FOLDER. Has Triton compile two GEMMs for sm_80, laid out as in cutlass_gemms.cu.

Writes each one's PTX to the folder, and prints their sizes of shared memory as JSON.
"""

import json
import sys
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


@triton.jit
def gemm(a: tl.tensor, b: tl.tensor, c: tl.tensor, m: int, n: int, k: int, transposed: tl.constexpr) -> None:
    rows = (tl.program_id(0) * 64 + tl.arange(0, 64))[:, None]
    columns = (tl.program_id(1) * 64 + tl.arange(0, 64))[None, :]
    sums = tl.zeros((64, 64), tl.float32)
    for first in range(0, k, 64):
        across = (first + tl.arange(0, 64))[None, :]
        down = (first + tl.arange(0, 64))[:, None]
        from_a = a + (across * m + rows if transposed else rows * k + across)
        from_b = b + (down * n + columns if transposed else columns * k + down)
        sums = tl.dot(tl.load(from_a, across < k, 0.0), tl.load(from_b, down < k, 0.0), sums)
    tl.store(c + rows * n + columns, sums)


def compile_gemm(path: Path, transposed: bool) -> int:
    signature = {"a": "*fp16", "b": "*fp16", "c": "*fp32", "m": "i32", "n": "i32", "k": "i32", "transposed": "constexpr"}
    aligned = {(index,): [["tt.divisibility", 16]] for index in range(6)}
    source = ASTSource(gemm, signature, {"transposed": transposed}, aligned)
    options = {"num_warps": 4, "num_stages": 3}
    kernel = triton.compile(source, target=GPUTarget("cuda", 80, 32), options=options)
    path.write_text(kernel.asm["ptx"])
    return kernel.metadata.shared


def main(folder: Path) -> None:
    forms = ("plain", "transposed")
    print(json.dumps({form: compile_gemm(folder / f"triton_{form}.ptx", form == "transposed") for form in forms}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
