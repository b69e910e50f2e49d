"""Every architecture and format gives the logits that Transformers does."""

import json
import re

import gguf
import ml_dtypes
import numpy as np
import pytest
from language_models import (
    CONFIGS,
    IDS,
    LOGITS,
    ROWS,
    SHORT,
    gguf_tensors,
    weights_of,
    write_folder,
    write_gguf,
)
from safetensors.numpy import save_file
from support import assert_close, make_model, node, spec

import headrace as hr

Type = gguf.GGMLQuantizationType
LLAMA = CONFIGS["llama"]
# Its rows are whole blocks of every type.
WIDE = {**LLAMA, "hidden_size": 256, "intermediate_size": 512, "vocab_size": 99}


def assert_matches_transformers(source, name, tolerance=1e-4):
    model, expected = hr.LanguageModel(source), np.load(LOGITS)
    assert_close(model.logits(IDS[:SHORT])[-1], expected[f"{name}.short"], tolerance)
    assert_close(model.logits(IDS)[ROWS], expected[name], tolerance)


def distance(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("name", CONFIGS)
def test_a_folder(name, tmp_path):
    assert_matches_transformers(write_folder(tmp_path, CONFIGS[name]), name)


@pytest.mark.parametrize("name", [name for name in CONFIGS if name != "qwen2-windowed"])
def test_a_gguf_file(name, tmp_path):
    assert_matches_transformers(write_gguf(tmp_path / "model.gguf", CONFIGS[name]), name)


def test_a_folder_of_shards(tmp_path):
    write_folder(tmp_path, LLAMA)
    (tmp_path / "model.safetensors").unlink()
    weights = weights_of(LLAMA)
    shards = {name: f"model-{i % 3}.safetensors" for i, name in enumerate(weights)}
    for shard in set(shards.values()):
        save_file({k: v for k, v in weights.items() if shards[k] == shard}, tmp_path / shard)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    assert_matches_transformers(tmp_path, "llama")
    (tmp_path / "model-1.safetensors").unlink()
    with pytest.raises(FileNotFoundError, match="model-1"):
        hr.LanguageModel(tmp_path)


def test_a_split_gguf_file(tmp_path):
    write_gguf(tmp_path / "model.gguf", LLAMA, split_max_tensors=8)
    first, second, third = sorted(tmp_path.iterdir())
    assert_matches_transformers(first, "llama")
    assert_matches_transformers(third, "llama")
    second.unlink()
    with pytest.raises(FileNotFoundError, match=second.name):
        hr.LanguageModel(first)


@pytest.mark.parametrize("name", ["llama", "gpt2"])
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_is_computed_in_float32(name, dtype, tmp_path):
    halves = {k: v.astype(dtype) for k, v in weights_of(CONFIGS[name]).items()}
    widened = {k: v.astype(np.float32) for k, v in halves.items()}
    half = hr.LanguageModel(write_folder(tmp_path / "half", CONFIGS[name], halves))
    full = hr.LanguageModel(write_folder(tmp_path / "full", CONFIGS[name], widened))
    for ids in [IDS[:1], IDS[:3], IDS]:
        np.testing.assert_array_equal(half.logits(ids), full.logits(ids))
    assert (
        half.stats()["weight_bytes"]
        < (0.55 if name == "llama" else 0.9) * full.stats()["weight_bytes"]
    )


def quantised(values, kind):
    """The gguf package cannot make some types, so those get random codes."""
    if kind not in (Type.Q4_K, Type.Q5_K, Type.Q6_K, Type.IQ4_NL):
        return gguf.quantize(values, kind)
    size, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    random = np.random.default_rng(int(abs(values[0, 0]) * 1e6))
    blocks = random.integers(0, 256, (values.size // size, block_bytes), np.uint8)
    scale, offset = {Type.Q4_K: (3e-4, 7.5), Type.Q5_K: (1.5e-4, 15.5)}.get(kind, (5e-5, 0))
    scales = random.uniform(0.5, 1, (len(blocks), 1)) * (1e-3 if kind == Type.IQ4_NL else scale)
    start = block_bytes - 2 if kind == Type.Q6_K else 0
    blocks[:, start : start + 2] = scales.astype(np.float16).view(np.uint8)
    if offset:
        blocks[:, 2:4] = (scales * offset).astype(np.float16).view(np.uint8)
    return blocks.reshape(len(values), -1)


def quantised_pair(folder, type_of):
    """A quantised model, and one of the floats that the gguf package reads from it."""
    tensors, floats = gguf_tensors(WIDE, weights_of(WIDE)), {}
    for name, values in tensors.items():
        floats[name] = values
        if values.ndim == 2:
            tensors[name] = kind, data = type_of(name), quantised(values, type_of(name))
            floats[name] = gguf.dequantize(data, kind)
    path = write_gguf(folder / "quantised.gguf", WIDE, tensors)
    return path, write_gguf(folder / "floats.gguf", WIDE, floats)


@pytest.mark.parametrize(
    "name",
    "F16 BF16 Q8_0 Q4_0 Q4_1 Q5_0 Q5_1 IQ4_NL Q4_K Q5_K Q6_K".split(),  # noqa: SIM905
)
@pytest.mark.parametrize("isa", ["scalar", "avx2", "avx512"])
def test_each_type_of_tensor(name, isa, tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_ISA", isa)
    path, floats = quantised_pair(tmp_path, lambda _: Type[name])
    model = hr.LanguageModel(path)
    logits = model.logits(IDS[:20])
    # Rounding each product's input to int8 is all that differs.
    limit = 1e-6 if name.endswith("F16") else 0.04
    assert distance(logits, hr.LanguageModel(floats).logits(IDS[:20])) < limit
    for count in [1, 2, 3, 4, 7]:
        np.testing.assert_array_equal(model.logits(IDS[:count]), logits[:count])
    assert model.stats()["weight_bytes"] < 1.08 * path.stat().st_size


def test_projections_of_several_types(tmp_path):
    path, floats = quantised_pair(tmp_path, lambda x: Type.Q6_K if "attn_v" in x else Type.Q4_K)
    logits = [hr.LanguageModel(source).logits(IDS[:20]) for source in (path, floats)]
    assert distance(*logits) < 0.04


@pytest.mark.parametrize(("weights", "kind"), [("int8", Type.Q8_0), ("int4", Type.Q4_0)])
def test_quantising_on_loading_is_as_good_as_the_gguf_package(weights, kind, tmp_path):
    def type_of(name):
        return kind if name.startswith("blk") else Type.Q8_0

    folder = write_folder(tmp_path / "folder", WIDE)
    path, _ = quantised_pair(tmp_path, type_of)
    exact = hr.LanguageModel(folder).logits(IDS)
    own, peers = hr.LanguageModel(folder, weights=weights), hr.LanguageModel(path)
    assert distance(own.logits(IDS), exact) < 1.05 * distance(peers.logits(IDS), exact)
    assert own.stats()["weight_bytes"] == peers.stats()["weight_bytes"]
    with pytest.raises(hr.InputError, match="quantised already"):
        hr.LanguageModel(path, weights=weights)


def test_the_compile_cache_holds_it(tmp_path):
    path, _ = quantised_pair(tmp_path, lambda _: Type.Q5_1)
    cold, warm = (hr.LanguageModel(path, cache_dir=tmp_path / "cache") for _ in range(2))
    np.testing.assert_array_equal(cold.logits(IDS[:5]), warm.logits(IDS[:5]))
    assert (warm.stats()["compiles"], warm.stats()["cache_hits"]) == (0, 2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "mamba"}, '"mamba".*"gemma2"'),
        ({"hidden_act": "relu"}, '"hidden_act" in config.json is "relu"'),
        ({"rope_scaling": {"rope_type": "other"}}, '"other"'),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"num_hidden_layers": 3}, "lacks tensor"),
        ({"num_hidden_layers": 1}, "has no use"),
        ({"num_hidden_layers": 10**7}, "the most"),
        ({"hidden_size": 32}, r"shape \[96, 64\]"),
        ({"num_key_value_heads": 3}, "4 heads cannot share 3"),
        ({"hidden_size": "64"}, "whole number"),
    ],
)
def test_a_wrong_configuration_is_named(change, message, tmp_path):
    with pytest.raises(hr.ModelError, match=message):
        hr.LanguageModel(write_folder(tmp_path, LLAMA | change, weights_of(LLAMA)))


def test_a_type_that_headrace_lacks_is_named(tmp_path):
    tensors = gguf_tensors(WIDE, weights_of(WIDE))
    tensors["output.weight"] = Type.Q3_K, np.zeros((99, 110), np.uint8)
    with pytest.raises(hr.ModelError, match=r"output\.weight.* Q3_K.* Q4_K"):
        hr.LanguageModel(write_gguf(tmp_path / "model.gguf", WIDE, tensors))


def test_a_file_that_is_cut_off_is_refused(tmp_path):
    whole = write_gguf(tmp_path / "model.gguf", LLAMA).read_bytes()
    for size in [*range(0, 2000, 37), len(whole) // 2, len(whole) - 1]:
        (tmp_path / "cut.gguf").write_bytes(whole[:size])
        with pytest.raises(hr.ModelError, match=re.escape("cut.gguf")):
            hr.LanguageModel(tmp_path / "cut.gguf")
    with pytest.raises(hr.ModelError, match="LanguageModel"):
        hr.Model(tmp_path / "model.gguf")


def test_weights_that_are_nan_give_an_error(tmp_path):
    weights = weights_of(LLAMA)
    weights["model.norm.weight"][0] = np.nan
    model = hr.LanguageModel(write_folder(tmp_path, LLAMA, weights))
    with pytest.raises(hr.ModelError, match="not finite"):
        list(model.generate([5]))


def test_no_file_can_use_the_operator_that_changes_its_input():
    import onnx

    attention = node("CachedAttention", ["x"] * 6, ["y"], domain="headrace.decoder", layer=0)
    opsets = [onnx.helper.make_opsetid("", 21), onnx.helper.make_opsetid("headrace.decoder", 1)]
    model = make_model([attention], [spec("x", [1])], [spec("y")], opset_imports=opsets)
    with pytest.raises(hr.ModelError, match="does not support"):
        hr.Model(model.SerializeToString())
