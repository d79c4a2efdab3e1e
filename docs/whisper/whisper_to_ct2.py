"""Convert an openai/whisper-* model to CTranslate2 without torch.

Usage: python whisper_to_ct2.py openai/whisper-tiny OUT_DIR
Needs faster-whisper and safetensors.
"""

import json
import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np
from ctranslate2.specs import WhisperSpec
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file

Weights = dict[str, np.ndarray]
SETTINGS = ("config.json", "generation_config.json", "tokenizer.json")


def set_linear(spec: Any, weights: Weights, *names: str) -> None:
    """Fuse the named projections into one; Whisper's key projection has no bias."""
    parts = [weights[f"{name}.weight"] for name in names]
    spec.weight = np.concatenate(parts)
    zeros = np.zeros(len(parts[0]), "f4")
    spec.bias = np.concatenate([weights.get(f"{name}.bias", zeros) for name in names])


def set_norm(spec: Any, weights: Weights, name: str) -> None:
    spec.gamma, spec.beta = weights[f"{name}.weight"], weights[f"{name}.bias"]


def set_stack(stack: Any, weights: Weights, side: str) -> None:
    stack.position_encodings.encodings = weights[f"model.{side}.embed_positions.weight"]
    set_norm(stack.layer_norm, weights, f"model.{side}.layer_norm")
    for index, layer in enumerate(stack.layer):
        name = f"model.{side}.layers.{index}"
        own = f"{name}.self_attn"
        set_linear(layer.self_attention.linear[0], weights, *(f"{own}.{p}_proj" for p in "qkv"))
        set_linear(layer.self_attention.linear[1], weights, f"{own}.out_proj")
        set_norm(layer.self_attention.layer_norm, weights, f"{own}_layer_norm")
        if side == "decoder":
            cross = f"{name}.encoder_attn"
            set_linear(layer.attention.linear[0], weights, f"{cross}.q_proj")
            set_linear(layer.attention.linear[1], weights, f"{cross}.k_proj", f"{cross}.v_proj")
            set_linear(layer.attention.linear[2], weights, f"{cross}.out_proj")
            set_norm(layer.attention.layer_norm, weights, f"{cross}_layer_norm")
        set_linear(layer.ffn.linear_0, weights, f"{name}.fc1")
        set_linear(layer.ffn.linear_1, weights, f"{name}.fc2")
        set_norm(layer.ffn.layer_norm, weights, f"{name}.final_layer_norm")


def vocabulary(tokenizer: dict[str, Any], size: int) -> list[str]:
    """The tokens in id order, padded with timestamp tokens up to the model's size."""
    ids = tokenizer["model"]["vocab"] | {t["content"]: t["id"] for t in tokenizer["added_tokens"]}
    return sorted(ids, key=ids.get) + [f"<|{i * 0.02:.2f}|>" for i in range(size - len(ids))]


def convert(model: str, out: Path) -> None:
    source = Path(snapshot_download(model, allow_patterns=[*SETTINGS, "model.safetensors"]))
    weights = load_file(source / "model.safetensors")
    config, generation, tokenizer = (json.loads((source / name).read_text()) for name in SETTINGS)
    spec = WhisperSpec(
        config["encoder_layers"],
        config["encoder_attention_heads"],
        config["decoder_layers"],
        config["decoder_attention_heads"],
    )
    set_stack(spec.encoder, weights, "encoder")
    set_stack(spec.decoder, weights, "decoder")
    set_linear(spec.encoder.conv1, weights, "model.encoder.conv1")
    set_linear(spec.encoder.conv2, weights, "model.encoder.conv2")
    embeddings = weights["model.decoder.embed_tokens.weight"]
    spec.decoder.embeddings.weight = spec.decoder.projection.weight = embeddings
    spec.register_vocabulary(vocabulary(tokenizer, config["vocab_size"]))
    spec.config.suppress_ids = generation["suppress_tokens"]
    spec.config.suppress_ids_begin = generation["begin_suppress_tokens"]
    spec.config.alignment_heads = generation["alignment_heads"]
    spec.config.lang_ids = sorted(generation["lang_to_id"].values())
    spec.validate()
    spec.optimize()
    out.mkdir(parents=True, exist_ok=True)
    spec.save(str(out))
    shutil.copy(source / "tokenizer.json", out)


if __name__ == "__main__":
    convert(sys.argv[1], Path(sys.argv[2]))
