"""The seeded Llama and its kin as ONNX decoders, in the two forms that exporters write."""

import json

import numpy as np
import onnx
from language_models import SHORT, head_size_of, weights_of
from support import make_model, node, spec


class Export:
    """What both forms share. A subclass has the attention."""

    def __init__(self, config):
        self.config, self.stored = config, weights_of(config)
        self.nodes, self.weights = [], {}
        self.size, self.key_heads = head_size_of(config), config["num_key_value_heads"]
        self.inputs = [
            spec("input_ids", ["batch", "length"], np.int64),
            spec("attention_mask", ["batch", "total"], np.int64),
        ]
        self.outputs = [spec("logits", ["batch", "length", config["vocab_size"]])]

    def op(self, kind, *inputs, outputs=None, **attributes):
        """An input that is no name becomes a weight."""
        names = [x if isinstance(x, str) else self.weight(x) for x in inputs]
        outputs = outputs or [f"value{len(self.nodes)}"]
        self.nodes.append(node(kind, names, outputs, **attributes))
        return outputs[0]

    def weight(self, values):
        name = f"weight{len(self.weights)}"
        self.weights[name] = np.asarray(values)
        return name

    def linear(self, x, *layers):
        matrix = np.concatenate([self.stored[f"{layer}.weight"] for layer in layers])
        return self.op("MatMul", x, matrix.T)

    def norm(self, x, name):
        scales, epsilon = self.stored[f"{name}.weight"], self.config["rms_norm_eps"]
        return self.op("SimplifiedLayerNormalization", x, scales, epsilon=epsilon, axis=-1)

    def rope_tables(self):
        frequencies = self.config["rope_theta"] ** -(np.arange(0, self.size, 2) / self.size)
        angles = np.outer(np.arange(self.config["max_position_embeddings"]), frequencies)
        return np.float32(np.cos(angles)), np.float32(np.sin(angles))

    def past_and_present(self, layer, kind):
        past, present = f"past_key_values.{layer}.{kind}", f"present.{layer}.{kind}"
        self.inputs.append(spec(past, ["batch", self.key_heads, "past", self.size]))
        self.outputs.append(spec(present, ["batch", self.key_heads, "total", self.size]))
        return past, present

    def model(self):
        x = self.op("Gather", self.stored["model.embed_tokens.weight"], "input_ids")
        for i in range(self.config["num_hidden_layers"]):
            layer = f"model.layers.{i}"
            heads = self.attend(self.norm(x, f"{layer}.input_layernorm"), i, f"{layer}.self_attn")
            x = self.op("Add", x, self.linear(heads, f"{layer}.self_attn.o_proj"))
            normed = self.norm(x, f"{layer}.post_attention_layernorm")
            gate, up = (self.linear(normed, f"{layer}.mlp.{part}_proj") for part in ["gate", "up"])
            hidden = self.op("Mul", self.op("Mul", gate, self.op("Sigmoid", gate)), up)
            x = self.op("Add", x, self.linear(hidden, f"{layer}.mlp.down_proj"))
        head = self.stored["lm_head.weight"].T
        self.op("MatMul", self.norm(x, "model.norm"), head, outputs=["logits"])
        opsets = [onnx.helper.make_opsetid("", 17), onnx.helper.make_opsetid("com.microsoft", 1)]
        return make_model(self.nodes, self.inputs, self.outputs, self.weights, opset_imports=opsets)

    def write(self, folder):
        onnx.save(self.model(), folder / "model.onnx")
        name, settings = self.settings()
        (folder / name).write_text(json.dumps(settings))
        return folder


class GenaiExport(Export):
    def attend(self, x, index, layer):
        keys, values = (self.past_and_present(index, kind) for kind in ["key", "value"])
        lengths = self.op("ReduceSum", "attention_mask", [1], keepdims=0)
        last = self.op("Cast", self.op("Sub", lengths, [1]), to=onnx.TensorProto.INT32)
        total = self.op("Gather", self.op("Shape", "attention_mask"), 1)
        return self.op(
            "GroupQueryAttention",
            *[self.linear(x, *(f"{layer}.{part}_proj" for part in "qkv")), "", ""],
            *[keys[0], values[0], last, self.op("Cast", total, to=onnx.TensorProto.INT32)],
            *self.rope_tables(),
            outputs=[f"heads{index}", keys[1], values[1]],
            domain="com.microsoft",
            num_heads=self.config["num_attention_heads"],
            kv_num_heads=self.key_heads,
            do_rotary=1,
            local_window_size=self.config.get("sliding_window", -1),
        )

    def settings(self):
        sizes = ["num_hidden_layers", "num_attention_heads", "num_key_value_heads"]
        decoder = {name: self.config[name] for name in sizes}
        decoder |= {"filename": "model.onnx", "head_size": self.size}
        model = {"context_length": self.config["max_position_embeddings"], "decoder": decoder}
        return "genai_config.json", {"model": model}


class LongRopeExport(GenaiExport):
    """Up to SHORT tokens, its tables turn the other way."""

    def rope_tables(self):
        if not any(x.op_type == "If" for x in self.nodes):
            cos, sin = super().rope_tables()
            length = self.op("Gather", self.op("Shape", "attention_mask"), 1)
            branches = {
                "then_branch": constants(cos, sin),
                "else_branch": constants(cos[:SHORT], -sin[:SHORT]),
            }
            self.op("If", self.op("Greater", length, SHORT), outputs=["cos", "sin"], **branches)
        return "cos", "sin"


def constants(*tables):
    names = [f"table{i}" for i in range(len(tables))]
    nodes = [
        node("Constant", [], [name], value=onnx.numpy_helper.from_array(table))
        for name, table in zip(names, tables, strict=True)
    ]
    return onnx.helper.make_graph(nodes, "tables", [], [spec(name) for name in names])


class OptimumExport(Export):
    def __init__(self, config):
        super().__init__(config)
        self.add_positions()

    def add_positions(self):
        self.inputs.append(spec("position_ids", ["batch", "length"], np.int64))

    def split_heads(self, x):
        return self.op("Transpose", self.op("Reshape", x, [0, 0, -1, self.size]), perm=[0, 2, 1, 3])

    def rotate(self, x):
        rows = self.op("Unsqueeze", "position_ids", [1])
        cos, sin = (self.op("Gather", np.tile(table, 2), rows) for table in self.rope_tables())
        first = self.op("Slice", x, [0], [self.size // 2], [3])
        second = self.op("Slice", x, [self.size // 2], [self.size], [3])
        turned = self.op("Concat", self.op("Neg", second), first, axis=3)
        return self.op("Add", self.op("Mul", x, cos), self.op("Mul", turned, sin))

    def after_past(self, x, index, kind):
        past, present = self.past_and_present(index, kind)
        self.op("Concat", past, x, outputs=[present], axis=-2)
        heads = self.config["num_attention_heads"]
        copies = [1, 1, heads // self.key_heads, 1, 1]
        repeated = self.op("Expand", self.op("Unsqueeze", present, [2]), copies)
        return self.op("Reshape", repeated, [0, heads, -1, self.size])

    def mask(self):
        places = self.op("Unsqueeze", self.op("CumSum", "attention_mask", 1), [1, 2])
        later = self.op("Sub", places, self.op("Unsqueeze", "position_ids", [1, 3]))
        is_recent = self.op("Greater", later, 1 - self.config.get("sliding_window", 10**9))
        is_seen = self.op("And", self.op("LessOrEqual", later, 1), is_recent)
        return self.op("Where", is_seen, np.float32(0), np.finfo(np.float32).min)

    def attend(self, x, index, layer):
        q, k, v = (self.split_heads(self.linear(x, f"{layer}.{part}_proj")) for part in "qkv")
        keys = self.op(
            "Transpose", self.after_past(self.rotate(k), index, "key"), perm=[0, 1, 3, 2]
        )
        root = np.float32(self.size**-0.25)
        scores = self.op("MatMul", self.op("Mul", self.rotate(q), root), self.op("Mul", keys, root))
        weights = self.op("Softmax", self.op("Add", scores, self.mask()), axis=-1)
        heads = self.op("MatMul", weights, self.after_past(v, index, "value"))
        return self.op("Reshape", self.op("Transpose", heads, perm=[0, 2, 1, 3]), [0, 0, -1])

    def settings(self):
        return "config.json", self.config


class CountingExport(OptimumExport):
    """As Optimum writes Gemma, it counts its positions on from its past."""

    def add_positions(self):
        past = self.op("Gather", self.op("Shape", "past_key_values.0.key"), 2)
        total = self.op("Add", past, self.op("Gather", self.op("Shape", "input_ids"), 1))
        self.op("Unsqueeze", self.op("Range", past, total, 1), [0], outputs=["position_ids"])
