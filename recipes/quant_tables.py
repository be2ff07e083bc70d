"""Writes the codebooks and the decoders' test vectors from the `gguf` package (0.19.0, MIT).

Run `python recipes/quant_tables.py` with gguf and numpy installed, then `npm run format`.
"""

import hashlib
import json
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, quants

ROOT: Path = Path(__file__).resolve().parent.parent
# Enough random blocks to reach every entry of the largest codebook many times.
BLOCKS: int = 2048
SAMPLE_STRIDE: int = 4099
SAMPLES: int = 8


def array(kind: str, name: str, items: Iterable[object]) -> str:
    texts = [str(item) for item in items]
    return f"inline constexpr {kind} {name}[{len(texts)}] = {{{', '.join(texts)}}};\n"


def grid(name: str, quant: type) -> str:
    quant.init_grid()
    points = quant.grid.reshape(quant.grid_shape)
    bits = 16 // points.shape[1]
    words = (sum(quant.grid_map.index(int(level)) << bits * i for i, level in enumerate(point)) for point in points)
    return array("uint16_t", name, (f"0x{word:04x}" for word in words))


def codebooks() -> str:
    return "\n".join(
        [
            "// The tables that define the codebook types. recipes/quant_tables.py writes this file.\n"
            "// A grid's entry holds indices into its levels, the first value lowest: eight of 2 bits for IQ1 and IQ2,\n"
            "// four of 4 bits for IQ3. Kernels derive the tables that they want from these at compile time.\n"
            "#pragma once\n\n#include <cstdint>\n\nnamespace octavo {\n",
            array("int8_t", "kIq4Levels", quants.IQ4_NL.kvalues),
            "// Twice the E2M1 values.\n" + array("int8_t", "kMxfp4Levels", quants.MXFP4.kvalues),
            array("int8_t", "kIq1Levels", quants.IQ1_S.grid_map)
            + array("int8_t", "kIq2Levels", quants.IQ2_XXS.grid_map)
            + array("int8_t", "kIq3XxsLevels", quants.IQ3_XXS.grid_map)
            + array("int8_t", "kIq3SLevels", quants.IQ3_S.grid_map),
            grid("kIq1Grid", quants.IQ1_S),
            grid("kIq2XxsGrid", quants.IQ2_XXS),
            grid("kIq2XsGrid", quants.IQ2_XS),
            grid("kIq2SGrid", quants.IQ2_S),
            grid("kIq3XxsGrid", quants.IQ3_XXS),
            grid("kIq3SGrid", quants.IQ3_S),
            "}  // namespace octavo\n",
        ]
    )


def vector(name: str) -> dict[str, object]:
    """The input is SHAKE-256 of the type's name, so only a digest of the output and a few values need be kept."""
    kind = GGMLQuantizationType[name]
    size = GGML_QUANT_SIZES[kind][1] * BLOCKS
    blocks = np.frombuffer(hashlib.shake_256(name.encode()).digest(size), dtype=np.uint8)
    with np.errstate(all="ignore"):
        values = quants.dequantize(blocks, kind).astype("<f4").ravel() + np.float32(0)
    # NaNs differ in their bits from one processor to another.
    values = np.where(np.isnan(values), np.float32(np.inf), values)
    places = (i * SAMPLE_STRIDE % values.size for i in range(SAMPLES))
    return {
        "name": name,
        "type": int(kind),
        "bytes": size,
        "samples": [[place, float(values[place])] for place in places if np.isfinite(values[place])],
        "sha256": hashlib.sha256(values.tobytes()).hexdigest(),
    }


def main() -> None:
    names = re.findall(r"\['(\w+)', [\d, ]+\{", (ROOT / "src/gguf/tensor-types.ts").read_text())
    (ROOT / "kernels/quant/codebooks.h").write_text(codebooks())
    (ROOT / "test/kernels/dequantize-vectors.json").write_text(json.dumps([vector(name) for name in names]) + "\n")


if __name__ == "__main__":
    main()
