"""What `npm run test:real-model` needs from Python: a real checkpoint as a GGUF, texts, and the references.

Usage: real_model.py convert FOLDER    downloads the checkpoint, and writes F16.gguf, the texts and their tokens
       real_model.py reference FOLDER TYPE...    writes TYPE.json from each TYPE.gguf
"""

import argparse
import json
import sys
import sysconfig
from pathlib import Path
from pydoc_data.topics import topics

import tokenizers
import torch
from huggingface_hub import snapshot_download
from safetensors.torch import load_file

import gguf

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROOT = Path(__file__).parent.parent
PART_CHARACTERS = 270_000
OTHER_SCRIPTS = ("Ünïcödé e\u0301 naïve İstanbul ß ½ ٣٤ ²\r\nПривет, мир! 你好，世界。こんにちは 안녕하세요 مرحبا नमस्ते "
                 "👩\u200d💻🇫🇷 \u00a0\u3000\t\t 1234567 3.14e-10 I'LL he's <|im_start|>user\n<|im_end|>\n")
CHAT = "<|im_start|>user\nWhy is the sky blue?<|im_end|>\n<|im_start|>assistant\nSunlight is scattered by the air."


def halves_to_pairs(weight: torch.Tensor, head: int) -> torch.Tensor:
    """A llama GGUF has each rotary pair in adjacent rows."""
    return weight.unflatten(0, (-1, 2, head // 2)).transpose(1, 2).flatten(0, 2)


def add_vocabulary(writer: gguf.GGUFWriter, checkpoint: Path) -> None:
    described = json.loads((checkpoint / "tokenizer.json").read_text())
    ids = described["model"]["vocab"]
    control = {token["content"] for token in described["added_tokens"]}
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in control else gguf.TokenType.NORMAL for token in tokens])
    gguf.SpecialVocab(checkpoint, load_merges=True).add_to_gguf(writer)


def write_gguf(checkpoint: Path, path: Path) -> None:
    config = json.loads((checkpoint / "config.json").read_text())
    head = config["hidden_size"] // config["num_attention_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_name(REPOSITORY.split("/")[1])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_dimension_count(head)
    writer.add_rope_freq_base(config["rope_theta"])
    add_vocabulary(writer, checkpoint)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(checkpoint / "model.safetensors").items():
        ordered = halves_to_pairs(tensor, head) if ".q_proj." in name or ".k_proj." in name else tensor
        stored = ordered.float() if tensor.dim() == 1 else ordered.half()
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), stored.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def joined(folder: Path, pattern: str) -> str:
    files = sorted(folder.glob(pattern))[:100]
    return "".join(file.read_text(encoding="utf-8") for file in files)[:PART_CHARACTERS]


def convert(folder: Path) -> None:
    checkpoint = Path(snapshot_download(REPOSITORY, allow_patterns=["*.json", "merges.txt", "model.safetensors"]))
    write_gguf(checkpoint, folder / "F16.gguf")
    prose = "".join(topics[name] for name in ["objects", *sorted(topics)])[:PART_CHARACTERS]
    code = [joined(Path(sysconfig.get_path("stdlib")), "*.py"), joined(ROOT / "src", "**/*.ts"),
            joined(ROOT / "kernels", "**/*.c[cu]*")]
    mixed = OTHER_SCRIPTS.join([prose, *code, ""])
    tokenizer = tokenizers.Tokenizer.from_file(str(checkpoint / "tokenizer.json"))
    samples = [(prose, 160), (Path(argparse.__file__).read_text().partition("\nclass ")[2], 83), (CHAT, 21)]
    (folder / "prose.txt").write_text(prose[:30_000], encoding="utf-8")
    (folder / "mixed.txt").write_text(mixed, encoding="utf-8", newline="")
    (folder / "samples.json").write_text(json.dumps([tokenizer.encode(text[:4000]).ids[:count] for text, count in samples]))
    (folder / "mixed.json").write_text(json.dumps(tokenizer.encode(mixed).ids))


def write_references(folder: Path, types: list[str]) -> None:
    import reference  # Importing transformers is slow, and only this needs it.

    sequences = json.loads((folder / "samples.json").read_text())
    for name in types:
        reference.write_reference(str(folder / f"{name}.gguf"), str(folder / f"{name}.json"), lambda _: sequences)


if __name__ == "__main__":
    command, place, *wanted = sys.argv[1:]
    if command == "convert":
        convert(Path(place))
    else:
        write_references(Path(place), wanted)
