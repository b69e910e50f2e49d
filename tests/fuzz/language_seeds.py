"""Language models that are small enough for the fuzzers."""

import io
import json

import gguf
import sentencepiece
from language_models import CONFIGS, gguf_tensors, weights_of, write_folder, write_gguf

TINY = {"vocab_size": 8, "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
TINY |= {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 4}
TINY |= {"n_embd": 8, "n_layer": 1, "n_positions": 16}
PIECES = ["<unk>", "<s>", "</s>", "a", "b", "ab", "Ġ", "▁"]


def describe_tokenizer(model):
    def describe(writer):
        writer.add_tokenizer_model(model)
        writer.add_tokenizer_pre("qwen2")
        writer.add_token_list(PIECES)
        writer.add_token_types([2, 3, 3, 1, 1, 1, 1, 1])
        writer.add_token_scores([0.5] * len(PIECES))
        writer.add_token_merges(["a b"])
        writer.add_bos_token_id(1)
        writer.add_eos_token_id(2)

    return describe


def gguf_files(folder):
    for i, name in enumerate(["llama3", "qwen2", "qwen3", "gemma2", "gemma3", "phi3", "gpt2"]):
        describe = describe_tokenizer(["gpt2", "llama"][i % 2])
        yield write_gguf(folder / "seed.gguf", CONFIGS[name] | TINY, describe=describe).read_bytes()
    config = CONFIGS["llama"] | TINY | {"hidden_size": 32}
    for kind in [gguf.GGMLQuantizationType[name] for name in ["Q4_0", "Q5_1", "Q8_0", "F16"]]:
        tensors = gguf_tensors(config, weights_of(config))
        for name, values in tensors.items():
            if values.shape[1:] == (32,):
                tensors[name] = kind, gguf.quantize(values, kind)
        yield write_gguf(folder / "seed.gguf", config, tensors).read_bytes()


def tokenizer_files():
    added = [{"id": 1, "content": "<s>", "special": True, "lstrip": True, "rstrip": True}]
    vocabulary = {text: i for i, text in enumerate(PIECES)}
    model = {"type": "BPE", "vocab": vocabulary, "merges": [["a", "b"]], "unk_token": "<unk>"}
    split = {"type": "Split", "pattern": {"Regex": r" ?\p{L}+|\s*"}, "behavior": "Isolated"}
    steps = [split, {"type": "Digits"}, {"type": "ByteLevel", "add_prefix_space": False}]
    start = {
        "type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {}}],
        "special_tokens": {"<s>": {"ids": [1]}},
    }
    common = {"model": model, "added_tokens": added, "normalizer": {"type": "NFC"}}
    yield common | {"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}}
    metaspace = {"type": "Metaspace", "replacement": "▁"}
    yield common | {"pre_tokenizer": metaspace, "post_processor": start}


def folder_files(folder):
    """Writes a model's folder, and gives other contents for its files, each with its name."""
    tokenizers = list(tokenizer_files())
    write_folder(folder, CONFIGS["llama"] | TINY, tokenizer=tokenizers[0])
    files = [("tokenizer", file) for file in tokenizers]
    files += [("config", config | TINY) for config in CONFIGS.values()]
    files += [("generation_config", {"do_sample": True, "top_p": 0.5, "eos_token_id": [1, 2]})]
    files += [("tokenizer_config", {"add_bos_token": True, "eos_token": {"content": "</s>"}})]
    for name, contents in files:
        yield f"{json.dumps(contents)}\0{name}.json".encode()
    yield (folder / "model.safetensors").read_bytes() + b"\0model.safetensors"
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["ab a b ab"]),
        model_writer=(stored := io.BytesIO()),
        model_type="bpe",
        vocab_size=8,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
    )
    yield stored.getvalue() + b"\0tokenizer.model"
