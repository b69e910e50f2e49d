#include "quantise/graph/opset.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "lower/node_context.h"

namespace hr::quantise {
namespace {

constexpr int64_t kOldestOpset = 7;
constexpr int64_t kPerChannelOpset = 13;

// An attribute that became an input.
struct MovedAttribute {
  std::string_view op;
  int64_t since;
  const char* name;
  size_t input;
};

constexpr MovedAttribute kMovedAttributes[] = {
    {"Upsample", 9, "scales", 1}, {"Slice", 10, "starts", 1}, {"Slice", 10, "ends", 2},
    {"Slice", 10, "axes", 3},     {"Clip", 11, "min", 1},     {"Clip", 11, "max", 2},
    {"Pad", 11, "pads", 1},       {"Pad", 11, "value", 2},    {"Dropout", 12, "ratio", 1},
    {"ReduceSum", 13, "axes", 1}, {"Split", 13, "split", 1},  {"Squeeze", 13, "axes", 1},
    {"Unsqueeze", 13, "axes", 1}, {"TopK", 10, "k", 1},
};

Tensor tensor_from(const Attribute& attribute) {
  if (const auto* integers = std::get_if<std::vector<int64_t>>(&attribute)) return Tensor::of(*integers);
  if (const auto* integer = std::get_if<int64_t>(&attribute)) return Tensor::of(Shape{*integer});
  if (const auto* number = std::get_if<double>(&attribute))
    return Tensor::scalar(static_cast<float>(*number));
  const auto& numbers = std::get<std::vector<double>>(attribute);
  return Tensor::of(Floats(numbers.begin(), numbers.end()));
}

[[noreturn]] void refuse_old_opset(int64_t opset, const std::string& culprit) {
  fail<ModelError>(culprit, " has opset ", opset,
                   ", which is too old to be quantised; export the model again at opset ", kPerChannelOpset,
                   " or later");
}

class OpsetUpgrader {
 public:
  OpsetUpgrader(GraphIndex& outermost, int64_t opset, const ValueShapes& shapes)
      : list_(outermost), opset_(opset), shapes_(shapes) {}

  std::vector<NodeDef> upgrade(std::vector<NodeDef> nodes) {
    for (NodeDef& node : nodes) {
      for (auto& [attribute, subgraph] : node.subgraphs) {
        GraphDef upgraded = *subgraph;
        upgraded.nodes = OpsetUpgrader(list_.outermost(), opset_, shapes_).upgrade(upgraded.nodes);
        subgraph = std::make_shared<GraphDef>(std::move(upgraded));
      }
      if (node.domain.empty()) upgrade_form(node);
      if (is_op(node, {"Softmax", "LogSoftmax", "Hardmax"})) {
        add_softmax(std::move(node));
      } else {
        list_.add(std::move(node));
      }
    }
    return list_.take();
  }

 private:
  void upgrade_form(NodeDef& node) {
    const bool is_batch_norm = node.op == "BatchNormalization";
    const bool is_per_pixel = is_batch_norm && !lower::NodeView(node, opset_).flag("spatial", true);
    if (is_per_pixel || (node.op == "Scan" && opset_ < 9)) refuse_old_opset(opset_, describe(node));
    if (is_batch_norm) node.attributes.erase("spatial");
    if (node.op == "Scatter") node.op = "ScatterElements";
    for (const MovedAttribute& moved : kMovedAttributes) {
      if (node.op != moved.op || opset_ >= moved.since) continue;
      const auto attribute = node.attributes.extract(moved.name);
      if (!attribute) continue;
      node.inputs.resize(std::max(node.inputs.size(), moved.input + 1));
      node.inputs[moved.input] =
          list_.constant(node.outputs[0] + "." + moved.name, tensor_from(attribute.mapped()));
    }
    if (node.op == "Upsample" || (node.op == "Resize" && opset_ < 11)) {
      node.op = "Resize";
      node.inputs.insert(node.inputs.begin() + 1, "");
      node.attributes["coordinate_transformation_mode"] = "asymmetric";
      node.attributes["nearest_mode"] = shrinks(node) ? "ceil" : "floor";
    } else if (node.op == "Resize") {
      leave_out_empty_inputs(node);
    }
  }

  bool shrinks(const NodeDef& resize) const {
    const auto input = shapes_.find(resize.inputs[0]);
    const auto output = shapes_.find(resize.outputs[0]);
    return input != shapes_.end() && output != shapes_.end() &&
           product(output->second) < product(input->second);
  }

  // Before opset 13, an empty tensor stood for a Resize's input that was left out.
  void leave_out_empty_inputs(NodeDef& resize) const {
    constexpr size_t kScales = 2;
    constexpr size_t kSizes = 3;
    if (has_input(resize, kSizes)) resize.inputs[kScales] = "";
    const std::string* mode =
        lower::NodeView(resize, opset_).find<std::string>("coordinate_transformation_mode");
    if (mode != nullptr && *mode == "tf_half_pixel_for_nn") refuse_old_opset(opset_, describe(resize));
  }

  // The old ones reduce all axes from `axis` on.
  void add_softmax(NodeDef node) {
    const int64_t axis = lower::NodeView(node, opset_).integer("axis", 1);
    const std::string input = node.inputs[0];
    const std::string output = node.outputs[0];
    node.attributes["axis"] = -1;
    if (axis == -1 || (shapes_.contains(input) && axis == std::ssize(shapes_.at(input)) - 1)) {
      list_.add(std::move(node));
      return;
    }
    const std::string shape = list_.op("Shape", {input}, input + ".shape");
    const std::string rows = list_.outermost().unique_name(output + ".rows");
    node.inputs[0] = list_.op("Flatten", {input}, input + ".rows", {{"axis", axis}});
    node.outputs[0] = rows;
    list_.add(std::move(node));
    list_.add({.op = "Reshape", .inputs = {rows, shape}, .outputs = {output}});
  }

  NodeList list_;
  const int64_t opset_;
  const ValueShapes& shapes_;
};

}  // namespace

void upgrade_opset(GraphDef& graph, const ValueShapes& shapes) {
  const int64_t opset = opset_of(graph);
  if (opset >= kPerChannelOpset) return;
  if (opset > 0 && opset < kOldestOpset) refuse_old_opset(opset, "it");
  GraphIndex index(graph);
  graph.nodes = OpsetUpgrader(index, opset, shapes).upgrade(graph.nodes);
  graph.opsets[""] = kPerChannelOpset;
}

}  // namespace hr::quantise
