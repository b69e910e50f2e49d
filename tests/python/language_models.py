"""Small language models with seeded weights, as Hugging Face folders and as GGUF files."""

import functools
import json
from pathlib import Path

import gguf
import numpy as np
from safetensors.numpy import save_file

LOGITS = Path(__file__).parents[1] / "stored" / "transformers_logits.npz"
# These cross the borders of pages, tiles, windows and steps.
IDS = np.random.default_rng(0).integers(3, 96, 300).tolist()
ROWS = [0, 1, 39, 40, 63, 64, 257, 299]
SHORT = 40

SIZES = {
    "vocab_size": 96,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500.0,
    "tie_word_embeddings": False,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
GEMMA = {**SIZES, "head_dim": 32, "tie_word_embeddings": True, "sliding_window": 24}
STRETCHED = {"factor": 4.0, "original_max_position_embeddings": 128}
CONFIGS = {
    "llama": {"model_type": "llama", **SIZES},
    "llama3": {
        "model_type": "llama",
        **SIZES,
        "tie_word_embeddings": True,
        "rope_scaling": {
            "rope_type": "llama3",
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            **STRETCHED,
        },
    },
    "llama-biased": {
        "model_type": "llama",
        **SIZES,
        "attention_bias": True,
        "mlp_bias": True,
        "num_key_value_heads": 4,
        "rope_scaling": {"type": "linear", "factor": 2.0},
    },
    "mistral": {"model_type": "mistral", **SIZES, "sliding_window": 24, "head_dim": 24},
    "qwen2": {
        "model_type": "qwen2",
        **SIZES,
        "sliding_window": 24,
        "rope_scaling": {"rope_type": "yarn", **STRETCHED},
    },
    "qwen2-windowed": {
        "model_type": "qwen2",
        **SIZES,
        "use_sliding_window": True,
        "sliding_window": 24,
        "max_window_layers": 1,
    },
    "qwen3": {"model_type": "qwen3", **SIZES, "head_dim": 32, "num_key_value_heads": 1},
    "gemma2": {
        "model_type": "gemma2",
        **GEMMA,
        "query_pre_attn_scalar": 32,
        "attn_logit_softcapping": 2.0,
        "final_logit_softcapping": 5.0,
    },
    "gemma3": {
        "model_type": "gemma3_text",
        **GEMMA,
        "num_hidden_layers": 7,
        "query_pre_attn_scalar": 32,
        "rope_local_base_freq": 10000.0,
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
    },
    "phi3": {"model_type": "phi3", **SIZES, "sliding_window": 100},
    "phi3-long": {
        "model_type": "phi3",
        **SIZES,
        "partial_rotary_factor": 0.75,
        "original_max_position_embeddings": 64,
        "rope_scaling": {
            "type": "longrope",
            "short_factor": [1.0, 1.1, 1.2, 1.3, 1.4, 1.5],
            "long_factor": [1.0, 2.0, 3.0, 5.0, 7.0, 8.0],
        },
    },
    "gpt2": {
        "model_type": "gpt2",
        "vocab_size": 96,
        "n_embd": 64,
        "n_layer": 2,
        "n_head": 4,
        "n_positions": 512,
        "bos_token_id": 2,
        "eos_token_id": 2,
    },
}


def head_size_of(config):
    return config.get("head_dim", config["hidden_size"] // config["num_attention_heads"])


def gpt2_shapes(config):
    width = config["n_embd"]
    shapes = {"wte.weight": (config["vocab_size"], width)}
    shapes |= {"wpe.weight": (config["n_positions"], width)}
    layers = {"ln_f": (width,)}
    for i in range(config["n_layer"]):
        layers |= {f"h.{i}.ln_1": (width,), f"h.{i}.ln_2": (width,)}
        layers |= {f"h.{i}.attn.c_attn": (width, 3 * width), f"h.{i}.attn.c_proj": (width, width)}
        layers |= {f"h.{i}.mlp.c_fc": (width, 4 * width), f"h.{i}.mlp.c_proj": (4 * width, width)}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    return {f"transformer.{name}": shape for name, shape in shapes.items()}


def layer_shapes(config):
    kind, width, inner = config["model_type"], config["hidden_size"], config["intermediate_size"]
    size = head_size_of(config)
    queries, keys = config["num_attention_heads"] * size, config["num_key_value_heads"] * size
    shapes = {"self_attn.o_proj": (width, queries), "mlp.down_proj": (width, inner)}
    if kind == "phi3":
        shapes["self_attn.qkv_proj"] = (queries + 2 * keys, width)
        shapes["mlp.gate_up_proj"] = (2 * inner, width)
    else:
        shapes |= {f"self_attn.{x}_proj": (queries if x == "q" else keys, width) for x in "qkv"}
        shapes |= {"mlp.gate_proj": (inner, width), "mlp.up_proj": (inner, width)}
    biased = list(shapes) if config.get("mlp_bias") else []
    biased += [f"self_attn.{x}_proj" for x in "qkv" if kind == "qwen2"]
    norms = ["input", "post_attention"]
    norms += ["pre_feedforward", "post_feedforward"] if kind.startswith("gemma") else []
    shapes |= {f"{norm}_layernorm": (width,) for norm in norms}
    if kind in ("qwen3", "gemma3_text"):
        shapes |= {"self_attn.q_norm": (size,), "self_attn.k_norm": (size,)}
    biases = {f"{name}.bias": shapes[name][:1] for name in biased}
    return {f"{name}.weight": shape for name, shape in shapes.items()} | biases


def shapes_of(config):
    if config["model_type"] == "gpt2":
        return gpt2_shapes(config)
    table = (config["vocab_size"], config["hidden_size"])
    shapes = {"model.embed_tokens.weight": table, "model.norm.weight": table[1:]}
    shapes |= {} if config["tie_word_embeddings"] else {"lm_head.weight": table}
    for i in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{i}.{name}": x for name, x in layer_shapes(config).items()}
    return shapes


def weights_of(config):
    random = np.random.RandomState(1)  # Its numbers stay the same in every NumPy.
    is_gemma = config["model_type"].startswith("gemma")
    weights = {}
    for name, shape in sorted(shapes_of(config).items()):
        values = random.standard_normal(shape)
        if len(shape) == 2:
            values *= 1.2 / min(shape) ** 0.5
        else:
            values = 0.2 * values + (name.endswith("weight") and not is_gemma)
        weights[name] = values.astype(np.float32)
    return weights


def write_folder(folder, config, weights=None, **files):
    """Each of `files` is the contents of a JSON file."""
    folder.mkdir(parents=True, exist_ok=True)
    save_file(weights or weights_of(config), folder / "model.safetensors", {"format": "pt"})
    for name, contents in {"config": config, **files}.items():
        (folder / f"{name}.json").write_text(json.dumps(contents))
    return folder


def gguf_architecture(config):
    return {"mistral": "llama", "gemma3_text": "gemma3"}.get(kind := config["model_type"], kind)


def gguf_tensors(config, weights):
    """As llama.cpp's converter names and changes them."""
    architecture = gguf_architecture(config)
    number = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names = gguf.get_tensor_name_map(number, config.get("num_hidden_layers", 2))
    tensors = {}
    for name, values in weights.items():
        if architecture == "llama" and ("q_proj" in name or "k_proj" in name):
            halves = values.reshape(-1, 2, head_size_of(config) // 2, *values.shape[1:])
            values = halves.swapaxes(1, 2).reshape(values.shape)
        if architecture.startswith("gemma") and name.endswith("norm.weight"):
            values = values + 1
        if architecture == "gpt2" and ".h." in name:
            values = values.T
        tensors[names.get_name(name, (".weight", ".bias"))] = np.ascontiguousarray(values)
    return tensors


def llama3_factors(config):
    scaling, size = config["rope_scaling"], head_size_of(config)
    lengths = 2 * np.pi * config["rope_theta"] ** (np.arange(0, size, 2) / size)
    low, high = scaling["low_freq_factor"], scaling["high_freq_factor"]
    turns = scaling["original_max_position_embeddings"] / lengths
    smooth = np.clip((turns - low) / (high - low), 0, 1)
    return 1 / ((1 - smooth) / scaling["factor"] + smooth)


def add_rope(writer, config):
    writer.add_rope_freq_base(config["rope_theta"])
    features = head_size_of(config) * config.get("partial_rotary_factor", 1)
    writer.add_rope_dimension_count(int(features))
    scaling = config.get("rope_scaling", {})
    kind = scaling.get("rope_type", scaling.get("type"))
    if kind in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(kind))
        writer.add_rope_scaling_factor(scaling["factor"])
    if kind == "yarn":
        writer.add_rope_scaling_orig_ctx_len(scaling["original_max_position_embeddings"])
    if kind == "llama3":
        writer.add_tensor("rope_freqs.weight", llama3_factors(config).astype(np.float32))
    if kind == "longrope":
        trained = config["original_max_position_embeddings"]
        stretch = config["max_position_embeddings"] / trained
        writer.add_rope_scaling_orig_ctx_len(trained)
        writer.add_rope_scaling_attn_factors((1 + np.log(stretch) / np.log(trained)) ** 0.5)
        for length in ["long", "short"]:
            factors = np.float32(scaling[f"{length}_factor"])
            writer.add_tensor(f"rope_factors_{length}.weight", factors)


def add_sizes(writer, config):
    if config["model_type"] == "gpt2":
        writer.add_block_count(config["n_layer"])
        writer.add_embedding_length(config["n_embd"])
        writer.add_head_count(config["n_head"])
        writer.add_context_length(config["n_positions"])
        writer.add_layer_norm_eps(1e-5)
        return
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(head_size_of(config))
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    if "sliding_window" in config and config["model_type"] != "qwen2":
        writer.add_sliding_window(config["sliding_window"])
    if config["model_type"] == "gemma2":
        writer.add_attn_logit_softcapping(config["attn_logit_softcapping"])
        writer.add_final_logit_softcapping(config["final_logit_softcapping"])
    add_rope(writer, config)


def write_gguf(path, config, tensors=None, *, describe=None, **writer_options):
    """A tensor is an array of floats, or a type and the bytes of its rows."""
    writer = gguf.GGUFWriter(path, gguf_architecture(config), **writer_options)
    add_sizes(writer, config)
    if describe:
        describe(writer)
    for name, tensor in (tensors or gguf_tensors(config, weights_of(config))).items():
        kind, values = tensor if isinstance(tensor, tuple) else (None, tensor)
        writer.add_tensor(name, values, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@functools.cache
def smollm_file(name):
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", f"{name}.json")
    return json.loads(Path(path).read_text())


def write_talking_model(folder, tokenizer=None, vocabulary=49152, **files):
    """Seeded weights with a real tokenizer, which is SmolLM2's unless one is given."""
    if tokenizer is None:
        tokenizer = smollm_file("tokenizer")
        files = {"tokenizer_config": smollm_file("tokenizer_config"), **files}
    config = {**CONFIGS["llama3"], "vocab_size": vocabulary}
    return write_folder(folder, config, tokenizer=tokenizer, **files)
