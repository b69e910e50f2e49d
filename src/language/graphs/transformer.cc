// The graph of a decoder-only transformer. Every value is a matrix with a row for each token.
#include <algorithm>
#include <cmath>
#include <utility>

#include "base/fail.h"
#include "language/graphs/decoder_graph.h"
#include "language/graphs/layer_weights.h"

namespace hr::language {
namespace {

class Transformer {
 public:
  using Name = DecoderGraph::Name;
  using Names = DecoderGraph::Names;

  Transformer(const Architecture& architecture, StoredTensors tensors, std::optional<ir::Encoding> weights)
      : shape_(architecture),
        family_(architecture.family),
        g_(GraphDef{.name = "decoder", .opsets = {{"", 23}}}),
        weights_(g_, std::move(tensors), weights) {}

  GraphDef build() && {
    const Linear embedding = weights_.take_linear("token_embd", LayerWeights::kAny, shape_.width);
    const Name table = weights_.stack({embedding}, /*is_for_vocabulary=*/true);
    Name x = embed(table);
    for (int64_t layer = 0; layer < shape_.layers; ++layer) x = transform(x, layer);

    x = normalise(x, "output_norm", shape_.width);
    Name logits = weights_.has("output")
                      ? project(x, {take_linear("output", embedding.outputs(), shape_.width)},
                                /*is_for_vocabulary=*/true)
                      : multiply(x, table);
    if (shape_.logit_cap > 0) {
      const Name cap = g_.scalar(shape_.logit_cap);
      logits = g_.op("Mul", {g_.op("Tanh", {g_.op("Div", {logits, cap})}), cap});
    }
    const bool has_quantised_weights = weights_.finish();
    return std::move(g_).finish(logits, has_quantised_weights);
  }

 private:
  static Name input(int index) { return DecoderInput::kNames[index]; }

  Name embed(const Name& table) {
    Name x = g_.op("Gather", {table, input(DecoderInput::kTokens)});
    if (family_.is_gemma) x = g_.op("Mul", {x, g_.scalar(std::sqrt(shape_.width))});
    if (family_.is_gpt2) {
      const Linear places = weights_.take_linear("position_embd", shape_.context, shape_.width);
      x = g_.op("Add",
                {x, g_.op("Gather", {weights_.stack({places}, /*is_for_vocabulary=*/true), g_.positions()})});
    }
    rotation_ = rotation_by(shape_.rope);
    window_rotation_ = shape_.window_rope.frequencies.empty() ? rotation_ : rotation_by(shape_.window_rope);
    return x;
  }

  // The cosines and the sines for each row, if there are any.
  Names rotation_by(const Rope& rope) {
    if (rope.frequencies.empty()) return {};
    const int64_t pairs = std::ssize(rope.frequencies);
    std::vector<float> rows(rope.frequencies.begin(), rope.frequencies.end());
    rows.insert(rows.end(), rope.long_frequencies.begin(), rope.long_frequencies.end());
    Name frequencies = g_.constant(Tensor::of(rows, {std::ssize(rows) / pairs, pairs}));
    if (!rope.long_frequencies.empty())
      frequencies = g_.op("Gather", {frequencies, input(DecoderInput::kIsLong)});
    const Name positions = g_.reshape(g_.cast(g_.positions(), DType::kFloat32), {-1, 1});
    const Name angles = g_.op("Mul", {positions, frequencies});
    const Name magnitude = g_.scalar(rope.magnitude);
    return {g_.op("Mul", {g_.op("Cos", {angles}), magnitude}),
            g_.op("Mul", {g_.op("Sin", {angles}), magnitude})};
  }

  Name transform(Name x, int64_t layer) {
    const std::string block = join("blk.", layer, ".");
    Name heads = attend(normalise(x, block + "attn_norm", shape_.width), layer, block);
    // No later token needs anything more of the last layer.
    if (layer == shape_.layers - 1) {
      heads = g_.op("Gather", {heads, input(DecoderInput::kWanted)});
      x = g_.op("Gather", {x, input(DecoderInput::kWanted)});
    }
    Name change =
        project(heads, {take_linear(block + "attn_output", shape_.width, shape_.heads * shape_.head_size)});
    if (family_.is_gemma) change = normalise(change, block + "post_attention_norm", shape_.width);
    x = g_.op("Add", {change, x});

    change = feed_forward(normalise(x, block + "ffn_norm", shape_.width), block);
    if (family_.is_gemma) change = normalise(change, block + "post_ffw_norm", shape_.width);
    return g_.op("Add", {change, x});
  }

  Name attend(const Name& x, int64_t layer, const std::string& block) {
    Names projections = project_heads(x, block);
    if (family_.has_head_norms) {
      projections[0] = normalise_heads(projections[0], block + "attn_q_norm");
      projections[1] = normalise_heads(projections[1], block + "attn_k_norm");
    }
    const int64_t window = shape_.windows[layer];
    g_.set_label(block + "attn");
    const Name heads = g_.attend(projections, window > 0 ? window_rotation_ : rotation_,
                                 {{"layer", layer},
                                  {"scale", shape_.score_scale},
                                  {"cap", shape_.score_cap},
                                  {"window", window},
                                  {"rotates_neighbours", int64_t{shape_.rotates_neighbours}}});
    return g_.reshape(heads, {0, -1});
  }

  // The queries, the keys and the values. Those that have one encoding come from one product.
  Names project_heads(const Name& x, const std::string& block) {
    const int64_t key_width = shape_.key_heads * shape_.head_size;
    const int64_t widths[] = {shape_.heads * shape_.head_size, key_width, key_width};
    std::vector<std::vector<Linear>> products;
    if (weights_.has(block + "attn_qkv")) {
      products = {{take_linear(block + "attn_qkv", widths[0] + 2 * key_width, shape_.width)}};
    } else {
      for (int i = 0; i < 3; ++i) {
        Linear linear = take_linear(block + "attn_" + "qkv"[i], widths[i], shape_.width);
        if (products.empty() || !can_stack(products.back().back(), linear)) products.emplace_back();
        products.back().push_back(std::move(linear));
      }
    }
    Names projections;
    for (const std::vector<Linear>& layers : products) {
      const Name all = project(x, layers);
      int64_t width = 0;
      for (const Linear& layer : layers) width += layer.outputs();
      for (int64_t first = 0; first < width; first += widths[projections.size() - 1])
        projections.push_back(g_.columns(all, first, widths[projections.size()]));
    }
    return projections;
  }

  static bool can_stack(const Linear& a, const Linear& b) {
    return a.matrix.form == b.matrix.form && a.bias.empty() == b.bias.empty();
  }

  Name feed_forward(const Name& x, const std::string& block) {
    Linear up = take_linear(block + "ffn_up", LayerWeights::kAny, shape_.width);
    Name hidden;
    if (family_.is_gpt2) {
      hidden = activate(project(x, {up}));
    } else {
      // Without a gate of its own, the first half is the gate.
      const bool has_gate = weights_.has(block + "ffn_gate");
      if (!has_gate && family_.gguf_name != "phi3")
        fail<ModelError>("it lacks tensor ", quote(block + "ffn_gate.weight"));
      if (!has_gate && up.outputs() % 2 != 0)
        fail<ModelError>("tensor ", quote(block + "ffn_up.weight"), " has no two halves");
      const int64_t half = up.outputs() / 2;
      const Linear gate =
          has_gate ? take_linear(block + "ffn_gate", up.outputs(), shape_.width) : up.part(0, half);
      if (!has_gate) up = up.part(half, half);
      const Name gates = activate(project(x, {gate}));
      g_.set_label(block + "ffn_up");
      hidden = g_.op("Mul", {gates, project(x, {up})});
    }
    return project(hidden, {take_linear(block + "ffn_down", shape_.width, up.outputs())});
  }

  Name activate(const Name& x) {
    if (family_.is_gemma || family_.is_gpt2)
      return g_.op("Gelu", {x}, {{"approximate", std::string("tanh")}});
    return g_.op("Mul", {x, g_.op("Sigmoid", {x})});
  }

  Name normalise(const Name& x, const std::string& norm, int64_t size) {
    g_.set_label(norm);
    std::vector<float> scales = weights_.take_vector(norm + ".weight", size);
    for (float& scale : scales) scale += static_cast<float>(shape_.norm_offset);
    const Attributes attributes = {{"epsilon", shape_.epsilon}};
    if (!family_.is_gpt2) return g_.op("RMSNormalization", {x, g_.constant(Tensor::of(scales))}, attributes);
    const Name shifts = g_.constant(Tensor::of(weights_.take_vector(norm + ".bias", size)));
    return g_.op("LayerNormalization", {x, g_.constant(Tensor::of(scales)), shifts}, attributes);
  }

  Name normalise_heads(const Name& x, const std::string& norm) {
    return normalise(g_.reshape(x, {0, -1, shape_.head_size}), norm, shape_.head_size);
  }

  Linear take_linear(const std::string& layer, int64_t outputs, int64_t inputs) {
    g_.set_label(layer);
    return weights_.take_linear(layer, outputs, inputs,
                                shape_.has_transposed_layers && layer.starts_with("blk."));
  }

  Name multiply(const Name& x, const Name& matrix) {
    return g_.op("MatMul", {x, g_.op("Transpose", {matrix})});
  }

  // The outputs of the layers, side by side.
  Name project(const Name& x, const std::vector<Linear>& layers, bool is_for_vocabulary = false) {
    const Name product = multiply(x, weights_.stack(layers, is_for_vocabulary));
    std::vector<float> bias;
    for (const Linear& layer : layers) bias.insert(bias.end(), layer.bias.begin(), layer.bias.end());
    return bias.empty() ? product : g_.op("Add", {product, g_.constant(Tensor::of(bias))});
  }

  const Architecture& shape_;
  const ModelFamily& family_;
  DecoderGraph g_;
  LayerWeights weights_;
  Names rotation_, window_rotation_;
};

}  // namespace

Decoder build_transformer(const Architecture& architecture, StoredTensors tensors,
                          std::optional<ir::Encoding> weights) {
  GraphDef graph = Transformer(architecture, std::move(tensors), weights).build();
  return {std::move(graph), architecture.rope.short_length};
}

}  // namespace hr::language
