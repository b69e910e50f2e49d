#include <algorithm>
#include <map>
#include <string>
#include <unordered_map>
#include <utility>

#include "base/dtype_traits.h"
#include "base/element.h"
#include "base/fail.h"
#include "base/hash.h"
#include "base/interrupt.h"
#include "formats/proto_reader.h"
#include "formats/tensorflow.h"
#include "formats/tensorflow/fields.h"
#include "formats/tensorflow/ordering.h"
#include "formats/tensorflow/rule.h"
#include "formats/tensorflow/tensors.h"
#include "graph/graph_builder.h"

namespace hr::tensorflow {
namespace {

constexpr size_t kMaxValues = 1 << 20;
constexpr int64_t kMaxKnownIntegers = 64;
// Up to this version of the format, an input without axes stood for one of any shape.
constexpr int64_t kLastWithoutScalarInputs = 21;

const Rule* rule_for(std::string_view op) {
  for (const std::span<const Rule> rules :
       {array_rules(), elementwise_rules(), network_rules(), reduction_rules()}) {
    const auto found = std::ranges::find(rules, op, &Rule::name);
    if (found != rules.end()) return &*found;
  }
  return nullptr;
}

// Sizes of 1 are broadcast, so only a greater one tells. Lists of sizes or margins have no channels.
std::optional<int64_t> broadcast_channels(const Operands& inputs) {
  for (const Operand& input : inputs) {
    if (is_float(input.value.dtype()) && input.last_size > 1) return input.last_size;
  }
  return std::nullopt;
}

class Translator {
 public:
  Translator(const File& file, std::shared_ptr<const FileBytes> storage)
      : producer_(file.producer), nodes_(inline_calls(file)), storage_(std::move(storage)) {}

  GraphDef run() {
    const std::vector<const Node*> outputs = find_outputs(nodes_);
    if (outputs.empty()) fail<ModelError>("the TensorFlow graph computes nothing");
    for (const Node& node : nodes_) builder_->reserve(node.name);
    // Inputs keep the file's order, and stay even if nothing reads them.
    for (const Node& node : nodes_) {
      if (node.op == "Placeholder") add(node);
    }
    for (const Node* node : nodes_needed_for(outputs, nodes_)) {
      if (node->op != "Placeholder") add(*node);
    }
    for (const Node* output : outputs) {
      for (const Operand& result : results_.at(output->name).operands) builder_->output(result.value, "");
    }

    GraphDef graph = builder_->graph();
    // The Graph Engine may give the inputs other types, which the outputs then follow.
    for (const TensorSpec& output : graph.outputs) graph.untyped.insert(output.name);
    for (const auto& [what, where] : unsupported_) {
      graph.unsupported.push_back(join(what, " (", quote(where[0]), and_others(where.size()), ")"));
      graph.needing_unsupported[graph.unsupported.back()] = where;
    }
    return graph;
  }

 private:
  struct Results {
    Operands operands;
    /// It is unsupported, or reads what is. Its one operand stands for all outputs.
    bool is_missing = false;
  };

  void add(const Node& node) {
    poll_after(1024);
    builder_->set_label(node.name);
    Results results;
    try {
      results = translate(node);
    } catch (const Unsupported& missing) {
      const std::string_view space = missing.detail.empty() ? "" : " ";
      unsupported_[join("TensorFlow's ", printable(node.op), space, missing.detail)].push_back(node.name);
      results = missing_results(node);
    } catch (const Error& error) {
      fail<ModelError>("node ", quote(node.name), " (", printable(node.op), "): ", error.what());
    }
    value_count_ += results.operands.size();
    if (value_count_ > kMaxValues) fail<ModelError>("its nodes have more than 2^20 outputs");
    results_[node.name] = std::move(results);
  }

  // It has the node's name and reads what else is missing, so that choosing outputs can cut it off.
  Results missing_results(const Node& node) {
    Arguments parts = {builder_->constant(Tensor(), "")};
    for (const Port& port : node.inputs) {
      const auto source = results_.find(port.node);
      if (source != results_.end() && source->second.is_missing)
        parts.emplace_back(source->second.operands[0].value);
    }
    builder_->release(node.name);
    return {Operands{builder_->alias(concat(parts), node.name)}, /*is_missing=*/true};
  }

  Results translate(const Node& node) {
    if (node.op == "Placeholder") return {Operands{declare_input(node)}};
    if (node.op == "Const") return {Operands{declare_constant(node)}};
    if (node.op.starts_with("Variable") || node.op == "VarHandleOp")
      throw Unsupported("unless the graph is frozen");
    const Rule* rule = rule_for(node.op);
    if (rule == nullptr) throw Unsupported("");
    RuleContext ctx = {node};
    for (const Port& port : node.inputs) {
      const Results& source = results_.at(port.node);
      if (source.is_missing) return missing_results(node);
      if (port.index >= source.operands.size())
        throw Unsupported(join("that reads output ", port.index, " of ", quote(port.node)));
      ctx.inputs.push_back(source.operands[port.index]);
    }
    Operands operands = rule->translate(ctx);
    if (operands.empty()) fail<ModelError>("it has no inputs");
    if (rule->keeps_channels && !node.text("data_format").starts_with("NC"))
      operands[0].last_size = broadcast_channels(ctx.inputs);
    // Each value gets TensorFlow's name for it, so that a caller can choose it as an output.
    builder_->release(node.name);
    for (size_t i = 0; i < operands.size(); ++i)
      operands[i].value = builder_->alias(operands[i].value, i == 0 ? node.name : join(node.name, ":", i));
    return {std::move(operands)};
  }

  Operand declare_input(const Node& node) {
    TensorSpec spec = {node.name, dtype_from_tensorflow(node.integer("dtype"))};
    const std::optional<Shape> shape = node.shape("shape");
    if (shape && (!shape->empty() || producer_ > kLastWithoutScalarInputs))
      spec.shape.emplace(shape->begin(), shape->end());
    builder_->release(node.name);
    Operand input = builder_->input(spec);
    if (spec.shape && !spec.shape->empty()) input.last_size = spec.shape->back().size;
    return input;
  }

  Operand declare_constant(const Node& node) {
    WeightDef weight = read_tensor(node.tensor("value"), storage_);
    weight.name = node.name;
    builder_->release(node.name);
    Operand constant = builder_->weight(weight);
    constant.shape = weight.shape();
    if (!weight.shape().empty()) constant.last_size = weight.shape().back();
    if (is_signed_integer(weight.dtype()) && weight.tensor.size() <= kMaxKnownIntegers) {
      const Tensor integers = convert(weight.tensor.clone(), DType::kInt64);
      const std::span<const int64_t> values = integers.values<int64_t>();
      constant.integers.emplace(values.begin(), values.end());
      if (!values.empty()) constant.last_integer = values.back();
    }
    return constant;
  }

  const int64_t producer_;
  const std::vector<Node> nodes_;
  const std::shared_ptr<const FileBytes> storage_;
  const std::shared_ptr<GraphBuilder> builder_ =
      std::make_shared<GraphBuilder>(GraphDef{.name = "graph", .opsets = {{"", Graph::kDefaultOpset}}});
  std::unordered_map<std::string_view, Results, TextHash> results_;
  size_t value_count_ = 0;
  /// For each thing that is missing, the nodes that need it.
  std::map<std::string, std::vector<std::string>> unsupported_;
};

}  // namespace
}  // namespace hr::tensorflow

namespace hr {

// The format has no signature. It starts with a node, and that with its name and its operator.
bool is_tensorflow_graph(std::string_view bytes) {
  const auto starts_with_field = [](std::string_view text, uint32_t field) {
    constexpr uint32_t kLengthDelimited = 2;
    return text.starts_with(static_cast<char>(field << 3 | kLengthDelimited));
  };
  if (!starts_with_field(bytes, tensorflow::GraphField::kNode)) return false;
  try {
    const char* at = bytes.begin() + 1;
    protozero::skip_varint(&at, bytes.end());
    if (!starts_with_field({at, bytes.end()}, tensorflow::NodeField::kName)) return false;
    ProtoReader node({at, bytes.end()});
    return node.next() && node.next() && node.field() == tensorflow::NodeField::kOp;
  } catch (const protozero::exception&) {
    return false;
  }
}

GraphDef read_tensorflow(std::string_view bytes, const std::shared_ptr<const FileBytes>& file) {
  try {
    return tensorflow::Translator(tensorflow::File(bytes), file).run();
  } catch (const protozero::exception&) {
    fail<ModelError>("the TensorFlow graph is damaged, or cut off after ", bytes.size(),
                     " bytes; download or freeze it again");
  }
}

}  // namespace hr
