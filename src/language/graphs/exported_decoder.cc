// Turns an exported ONNX decoder into the graph of a step. The rows become a batch of one sequence, each
// attention becomes a CachedAttention, and all that only served the mask and the past then falls away.
#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "base/fail.h"
#include "language/graphs/decoder_graph.h"

namespace hr::language {
namespace {

bool is_one_of(const NodeDef& node, std::initializer_list<std::string_view> ops) {
  return std::ranges::count(ops, node.op) > 0 && !node.inputs.empty();
}

class ExportedDecoder {
 public:
  using Name = DecoderGraph::Name;
  using Names = DecoderGraph::Names;

  ExportedDecoder(const Architecture& architecture, GraphDef exported)
      : shape_(architecture),
        inputs_(exported.inputs),
        nodes_(sorted_nodes(exported)),
        g_(std::move(exported)) {
    for (NodeDef& node : nodes_) {
      for (const Name& output : node.outputs) makers_[output] = &node;
    }
    makers_.erase("");
  }

  Decoder adapt(std::optional<ir::Encoding> weights) && {
    supply_inputs();
    for (NodeDef& node : nodes_) {
      if (node.op == "Range" && node.inputs.size() == 3) replace_counted_positions(node);
      if (node.op == "GroupQueryAttention") replace_group_query_attention(node);
      if (node.op == "MatMul" && node.inputs.size() == 2) replace_spelled_attention(node);
    }
    if (layers_ != shape_.layers) {
      fail<ModelError>(
          "Headrace knows the attention of ", layers_, " of its ", shape_.layers,
          " layers. It needs GroupQueryAttention, or Optimum's export for text-generation-with-past");
    }
    const Name logits = g_.cast(g_.op("Flatten", {wanted_logits()}, {{"axis", int64_t{2}}}), DType::kFloat32);
    const bool is_quantised = std::ranges::any_of(nodes_, [](const NodeDef& node) {
      return is_one_of(node, {"MatMulNBits", "MatMulInteger", "DynamicQuantizeMatMul", "DequantizeLinear"});
    });
    if (weights && is_quantised)
      fail<InputError>("the model is quantised already; leave out `weights`, or give it a model of floats");
    if (weights) quantise_products(*weights);
    keep_what_makes(logits);
    GraphDef graph = std::move(g_).finish(logits, is_quantised || weights);
    return {std::move(graph), short_length_};
  }

 private:
  // A Mul or a Div by a factor.
  using Scaling = const NodeDef*;

  // What a Concat adds to a past, and the scalings on the way from there to a product.
  struct NewEntries {
    Name value;
    std::vector<Scaling> scalings;
  };

  struct Scores {
    Name queries;
    NewEntries keys;
    bool is_capped = false;
  };

  static std::vector<NodeDef> sorted_nodes(GraphDef& graph) {
    sort_nodes(graph);
    return std::exchange(graph.nodes, {});
  }

  const NodeDef* maker_of(const Name& value) const {
    const auto found = makers_.find(value);
    return found != makers_.end() ? found->second : nullptr;
  }

  // Makes `node` give `value`, and nothing else.
  static void redefine(NodeDef& node, Name value) {
    node = {
        .op = "Identity", .name = node.name, .inputs = {std::move(value)}, .outputs = {node.outputs.at(0)}};
  }

  void supply_inputs() {
    for (const TensorSpec& input : inputs_) {
      if (input.name != "input_ids" && input.name != "position_ids") continue;
      const Name rows =
          input.name == "input_ids" ? DecoderInput::kNames[DecoderInput::kTokens] : g_.positions();
      const Name value = g_.reshape(g_.cast(rows, input.dtype), {1, -1});
      g_.graph().nodes.push_back({.op = "Identity", .inputs = {value}, .outputs = {input.name}});
    }
  }

  // Without position_ids, a graph counts on from the length of its past.
  void replace_counted_positions(NodeDef& range) {
    const NodeDef* node = maker_of(range.inputs[0]);
    while (node != nullptr && is_one_of(*node, {"Cast", "Gather", "Slice", "Squeeze"}))
      node = maker_of(node->inputs[0]);
    if (node == nullptr || !is_one_of(*node, {"Shape"}) || !node->inputs[0].starts_with("past_key_values."))
      return;
    redefine(range, g_.op("CastLike", {g_.positions(), range.inputs[2]}));
  }

  // The N of a condition that is `length > N`, or else 0.
  int64_t threshold_of(const Name& condition) {
    const NodeDef* greater = maker_of(condition);
    if (greater == nullptr || greater->op != "Greater" || greater->inputs.size() != 2) return 0;
    const std::vector<WeightDef>& weights = g_.graph().weights;
    const auto found = std::ranges::find(weights, greater->inputs[1], &WeightDef::name);
    if (found == weights.end() || found->dtype() != DType::kInt64 || found->tensor.size() != 1) return 0;
    const Tensor aligned = found->tensor.clone();
    return aligned.values<int64_t>()[0];
  }

  // What an If gives under one outcome of its condition.
  Name branch_of(NodeDef choice, const Name& output, bool outcome) {
    const auto name_in_copy = [&](const Name& name) {
      return join(output, outcome ? ".then." : ".else.", name);
    };
    choice.inputs = {g_.constant(Tensor::scalar(outcome))};
    std::ranges::transform(choice.outputs, choice.outputs.begin(), name_in_copy);
    g_.graph().nodes.push_back(std::move(choice));
    return name_in_copy(output);
  }

  // Each row's cosines or sines. With long rope, an If picks one of two tables by the length of the sequence.
  Name rotation_from(const Name& table) {
    const NodeDef* choice = maker_of(table);
    const int64_t threshold =
        choice != nullptr && is_one_of(*choice, {"If"}) ? threshold_of(choice->inputs[0]) : 0;
    if (threshold <= 0 || (short_length_ != 0 && short_length_ != threshold))
      return g_.op("Gather", {table, g_.positions()});
    short_length_ = threshold;
    const Name is_long = g_.cast(DecoderInput::kNames[DecoderInput::kIsLong], DType::kBool);
    const Name short_positions =
        g_.op("Where", {is_long, g_.constant(Tensor::scalar(int32_t{0})), g_.positions()});
    const Name long_rows = g_.op("Gather", {branch_of(*choice, table, true), g_.positions()});
    const Name short_rows = g_.op("Gather", {branch_of(*choice, table, false), short_positions});
    return g_.op("Where", {g_.reshape(is_long, {-1, 1}), long_rows, short_rows});
  }

  int64_t next_layer() {
    if (layers_ == shape_.layers)
      fail<ModelError>("it has more attention than its ", shape_.layers, " layers");
    ++layers_;
    return layers_ - 1;
  }

  void replace_group_query_attention(NodeDef& node) {
    enum Input : uint8_t { kQuery, kKey, kValue, kCos = 7, kSin, kPositions, kFirstUnsupported };
    const auto integer = [&](const std::string& name, int64_t fallback) {
      return attribute(node, name, fallback);
    };
    node.inputs.resize(std::max<size_t>(node.inputs.size(), kFirstUnsupported));
    const bool has_more = std::any_of(node.inputs.begin() + kFirstUnsupported, node.inputs.end(),
                                      [](const Name& input) { return !input.empty(); });
    if (has_more || integer("smooth_softmax", 0) == 1 || integer("causal", 1) == 0)
      fail<ModelError>(describe(node), " has a bias, a sink, norms or a quantised cache, or is not causal");

    const int64_t query_width = shape_.heads * shape_.head_size;
    const int64_t key_width = shape_.key_heads * shape_.head_size;
    Names projections = {node.inputs[kQuery], node.inputs[kKey], node.inputs[kValue]};
    if (projections[kKey].empty()) {
      const Name all = g_.reshape(projections[kQuery], {-1, query_width + 2 * key_width});
      projections = {g_.columns(all, 0, query_width), g_.columns(all, query_width, key_width),
                     g_.columns(all, query_width + key_width, key_width)};
    }
    Names rotation;
    if (integer("do_rotary", 0) != 0) {
      for (const Name& table : {node.inputs[kCos], node.inputs[kSin]}) {
        if (!rotations_.contains(table)) rotations_[table] = rotation_from(table);
        rotation.push_back(rotations_[table]);
      }
    }
    const double scale = attribute(node, "scale", 0.0);
    g_.set_label(node.name);
    const Name heads = g_.attend(projections, rotation,
                                 {{"layer", next_layer()},
                                  {"scale", scale != 0 ? scale : 1 / std::sqrt(shape_.head_size)},
                                  {"cap", attribute(node, "softcap", 0.0)},
                                  {"window", std::max<int64_t>(integer("local_window_size", 0), 0)},
                                  {"rotates_neighbours", integer("rotary_interleaved", 0)}});
    redefine(node, g_.reshape(heads, {1, -1, query_width}));
  }

  template <class T>
  static T attribute(const NodeDef& node, const std::string& name, T fallback) {
    const auto found = node.attributes.find(name);
    if (found == node.attributes.end()) return fallback;
    if (!std::holds_alternative<T>(found->second))
      fail<ModelError>(describe(node), ": attribute ", quote(name), " is of the wrong kind");
    return std::get<T>(found->second);
  }

  // Goes back from a product's second factor, through the repeating and the transposing of heads.
  std::optional<NewEntries> find_new_entries(Name value, std::string_view kind) const {
    std::vector<Scaling> scalings;
    for (const NodeDef* node = maker_of(value); node != nullptr; node = maker_of(node->inputs[0])) {
      if (node->op == "Concat" && node->inputs.size() == 2) {
        const Name& past = node->inputs[0];
        if (!past.starts_with("past_key_values.") || !past.ends_with(kind)) break;
        return NewEntries{node->inputs[1], scalings};
      }
      if (is_one_of(*node, {"Mul", "Div"}) && node->inputs.size() == 2) {
        scalings.push_back(node);
      } else if (!is_one_of(*node,
                            {"Transpose", "Reshape", "Expand", "Unsqueeze", "Cast", "Slice", "Identity"})) {
        break;
      }
    }
    return std::nullopt;
  }

  // Goes back from the weights of the values, through the softmax, the mask and any cap.
  std::optional<Scores> find_scores(const Name& value, int depth = 0) const {
    constexpr int kMaxDepth = 12;
    const NodeDef* node = maker_of(value);
    if (node == nullptr || depth > kMaxDepth) return std::nullopt;
    if (node->op == "MatMul" && node->inputs.size() == 2) {
      std::optional<NewEntries> keys = find_new_entries(node->inputs[1], ".key");
      return keys ? std::optional(Scores{node->inputs[0], std::move(*keys)}) : std::nullopt;
    }
    if (node->op == "Where" && node->inputs.size() == 3) {
      const std::optional<Scores> kept = find_scores(node->inputs[1], depth + 1);
      return kept ? kept : find_scores(node->inputs[2], depth + 1);
    }
    if (!is_one_of(*node, {"Softmax", "Add", "Cast", "Tanh", "Mul", "Div", "Identity"})) return std::nullopt;
    std::optional<Scores> scores = find_scores(node->inputs[0], depth + 1);
    if (!scores) return std::nullopt;
    if (is_one_of(*node, {"Mul", "Div"}) && node->inputs.size() == 2 && !scores->is_capped)
      scores->keys.scalings.push_back(node);
    scores->is_capped |= node->op == "Tanh";
    return scores;
  }

  // The mask is left out: the configuration says which keys each layer sees.
  void replace_spelled_attention(NodeDef& product) {
    const std::optional<NewEntries> values = find_new_entries(product.inputs[1], ".value");
    const std::optional<Scores> scores = values ? find_scores(product.inputs[0]) : std::nullopt;
    if (!scores || !values->scalings.empty() || shape_.windows.empty()) return;
    g_.set_label(product.name);
    Name queries = scores->queries;
    for (const Scaling scaling : scores->keys.scalings)
      queries = g_.op(scaling->op, {queries, scaling->inputs[1]});
    const auto swap_heads_and_rows = [&](const Name& x) {
      return g_.op("Transpose", {x}, {{"perm", Shape{0, 2, 1, 3}}});
    };
    const Names projections = {swap_heads_and_rows(queries), swap_heads_and_rows(scores->keys.value),
                               swap_heads_and_rows(values->value)};
    // The scalings have divided by the cap already.
    const double cap = scores->is_capped ? shape_.score_cap : 0;
    const int64_t layer = next_layer();
    const Name heads = g_.attend(
        projections, {},
        {{"layer", layer}, {"scale", cap > 0 ? cap : 1}, {"cap", cap}, {"window", shape_.windows[layer]}});
    redefine(product, swap_heads_and_rows(heads));
  }

  // The last product needs only the wanted rows.
  Name wanted_logits() {
    const auto wanted_rows_of = [&](const Name& x) {
      return g_.op("Gather", {x, DecoderInput::kNames[DecoderInput::kWanted]}, {{"axis", int64_t{1}}});
    };
    g_.set_label("logits");
    const NodeDef* node = maker_of("logits");
    if (node == nullptr) fail<ModelError>("it has no output \"logits\"");
    while (node != nullptr && is_one_of(*node, {"Cast", "Mul", "Div", "Tanh", "Identity"}))
      node = maker_of(node->inputs[0]);
    if (node == nullptr || !is_one_of(*node, {"MatMul", "MatMulNBits"})) return wanted_rows_of("logits");
    head_ = makers_.at(node->outputs[0]);
    head_->inputs[0] = wanted_rows_of(head_->inputs[0]);
    return "logits";
  }

  void quantise_products(ir::Encoding wanted) {
    std::map<Name, int64_t> depths;
    for (const WeightDef& weight : g_.graph().weights) {
      if (weight.dtype() == DType::kFloat32 && weight.shape().size() == 2 && weight.tensor.size() > 0)
        depths[weight.name] = weight.shape()[0];
    }
    bool has_any = false;
    for (NodeDef& node : nodes_) {
      if (node.op != "MatMul" || node.inputs.size() != 2 || !depths.contains(node.inputs[1])) continue;
      const int64_t depth = depths[node.inputs[1]];
      const ir::Encoding held = encoding_to_hold(ir::Encoding::kF32, wanted, depth, &node == head_);
      if (holds_floats(held)) continue;
      const Name rows = g_.op("Transpose", {node.inputs[1]});
      node.inputs[1] = g_.op("Transpose", {g_.matrix({rows}, ir::Encoding::kF32, held, depth)});
      has_any = true;
    }
    if (!has_any)
      fail<InputError>(
          "`weights` needs MatMuls of float32 whose inputs are a multiple of 32, and the model has none");
  }

  static void list_reads(const NodeDef& node, Names& reads) {
    reads.insert(reads.end(), node.inputs.begin(), node.inputs.end());
    for (const auto& [name, subgraph] : node.subgraphs) {
      for (const NodeDef& inner : subgraph->nodes) list_reads(inner, reads);
      for (const TensorSpec& output : subgraph->outputs) reads.push_back(output.name);
    }
  }

  void keep_what_makes(const Name& result) {
    std::vector<NodeDef>& all = g_.graph().nodes;
    all.insert(all.end(), nodes_.begin(), nodes_.end());
    makers_.clear();
    for (NodeDef& node : all) {
      for (const Name& output : node.outputs) makers_[output] = &node;
    }
    std::set<Name> needed;
    for (Names pending = {result}; !pending.empty();) {
      const Name value = pending.back();
      pending.pop_back();
      if (value.empty() || !needed.insert(value).second) continue;
      if (const NodeDef* maker = maker_of(value)) list_reads(*maker, pending);
    }
    for (const TensorSpec& input : inputs_) {
      if (needed.contains(input.name) && maker_of(input.name) == nullptr) {
        fail<ModelError>("it uses its input ", quote(input.name),
                         " for more than attention, which Headrace cannot follow; open the model that it was "
                         "exported from");
      }
    }
    const auto is_needed = [&](const Name& value) { return needed.contains(value); };
    std::erase_if(all, [&](const NodeDef& node) { return std::ranges::none_of(node.outputs, is_needed); });
  }

  const Architecture& shape_;
  const std::vector<TensorSpec> inputs_;
  // The file's own. New ones go to the graph, so pointers to these last.
  std::vector<NodeDef> nodes_;
  DecoderGraph g_;
  std::map<Name, NodeDef*> makers_;
  NodeDef* head_ = nullptr;
  // By their tables, which the layers share.
  std::map<Name, Name> rotations_;
  int64_t layers_ = 0;
  int64_t short_length_ = 0;
};

}  // namespace

Decoder adapt_exported_decoder(const Architecture& architecture, GraphDef exported,
                               std::optional<ir::Encoding> weights) {
  return ExportedDecoder(architecture, std::move(exported)).adapt(weights);
}

}  // namespace hr::language
