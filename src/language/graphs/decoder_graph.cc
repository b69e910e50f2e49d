#include "language/graphs/decoder_graph.h"

#include <utility>

#include "base/text.h"

namespace hr::language {

using Name = DecoderGraph::Name;

DecoderGraph::DecoderGraph(GraphDef graph) : graph_(std::move(graph)) {
  graph_.is_decoder = true;
  graph_.opsets[kDecoderDomain] = 1;
  graph_.inputs.clear();
  for (const char* name : DecoderInput::kNames)
    graph_.inputs.push_back({.name = name, .dtype = DType::kInt32});
  const Name second = constant(Tensor::scalar(int64_t{1}));
  positions_ = op("Gather", {DecoderInput::kNames[DecoderInput::kPlaces], second}, {{"axis", int64_t{1}}});
}

Name DecoderGraph::new_name() {
  ++names_;
  return join("step.", names_);
}

Name DecoderGraph::op(const std::string& type, Names inputs, Attributes attributes,
                      const std::string& domain) {
  const Name result = new_name();
  graph_.nodes.push_back({.op = type,
                          .domain = domain,
                          .name = join(label_, "/", type),
                          .inputs = std::move(inputs),
                          .outputs = {result},
                          .attributes = std::move(attributes)});
  return result;
}

Name DecoderGraph::weight(WeightDef weight) {
  weight.name = new_name();
  graph_.weights.push_back(std::move(weight));
  return graph_.weights.back().name;
}

Name DecoderGraph::columns(const Name& x, int64_t first, int64_t count) {
  const auto list_of = [&](int64_t number) { return constant(Tensor::of(Shape{number})); };
  return op("Slice", {x, list_of(first), list_of(first + count), list_of(1)});
}

Name DecoderGraph::matrix(Names parts, ir::Encoding stored, ir::Encoding held, int64_t depth) {
  const Attributes attributes = {
      {"stored", static_cast<int64_t>(stored)}, {"encoding", static_cast<int64_t>(held)}, {"depth", depth}};
  return op("Matrix", std::move(parts), attributes, kDecoderDomain);
}

Name DecoderGraph::attend(const Names& queries_keys_values, const Names& rotation, Attributes attributes) {
  Names inputs = queries_keys_values;
  for (const int input : {DecoderInput::kCache, DecoderInput::kPageTable, DecoderInput::kPlaces})
    inputs.emplace_back(DecoderInput::kNames[input]);
  inputs.insert(inputs.end(), rotation.begin(), rotation.end());
  return op("CachedAttention", std::move(inputs), std::move(attributes), kDecoderDomain);
}

GraphDef DecoderGraph::finish(const Name& logits, bool has_quantised_weights) && {
  graph_.inputs[DecoderInput::kCache].dtype = has_quantised_weights ? DType::kUInt16 : DType::kFloat32;
  graph_.outputs = {{.name = logits, .dtype = DType::kFloat32}};
  graph_.untyped.clear();
  return std::move(graph_);
}

ir::Encoding encoding_to_hold(ir::Encoding stored, std::optional<ir::Encoding> wanted, int64_t depth,
                              bool is_for_vocabulary) {
  if (!wanted || !holds_floats(stored) || depth % traits(*wanted).block_size != 0) return stored;
  return is_for_vocabulary ? ir::Encoding::kQ8Zero : *wanted;
}

}  // namespace hr::language
