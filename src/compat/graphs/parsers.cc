// Fills a ge::Graph from a model's file.
#include <span>
#include <utility>

#include "compat/common/access.h"
#include "compat/common/parsing.h"
#include "compat/graphs/graph_state.h"
#include "compat/graphs/translate.h"
#include "graph/graph_builder.h"
#include "parser/onnx_parser.h"
#include "parser/tensorflow_parser.h"

namespace hr::compat {
namespace {

// `entry` is "node:index", or the name of a value. If several match, the last counts.
std::string find_value(const GraphDef& graph, const std::string& entry) {
  std::string value;
  for (const NodeDef& node : graph.nodes) {
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i] == entry || join(node.name, ":", i) == entry) value = node.outputs[i];
    }
  }
  if (value.empty()) fail<InputError>(quote(entry), " is neither a value of the model nor like node:0");
  return value;
}

void choose_outputs(GraphDef& graph, const std::string& text) {
  graph.outputs.clear();
  graph.untyped.clear();
  for (const std::string& entry : split(text, ';')) {
    const std::string value = find_value(graph, entry);
    graph.outputs.push_back({value});
    graph.untyped.insert(value);
  }
}

void reshape_inputs(GraphDef& graph, const std::string& text) {
  for (const auto& [name, shape] : parse_shapes(text)) {
    const TensorSpec& input = input_named(graph.inputs, name);
    if (input.shape && input.shape->size() != shape.size())
      fail<InputError>("input ", quote(name), " is ", describe(input), ", so it cannot have the shape ",
                       shape);
  }
  set_input_shapes(graph.inputs, text);
}

void reorder_inputs(GraphDef& graph, const std::vector<std::string>& names) {
  if (names.size() != graph.inputs.size())
    fail<InputError>("it has ", count_of(names.size(), "name"), " for ",
                     count_of(graph.inputs.size(), "input"));
  for (size_t i = 0; i < names.size(); ++i) {
    TensorSpec& found = input_named(graph.inputs, names[i]);
    const bool is_placed_already = &found < &graph.inputs[i];
    if (is_placed_already) fail<InputError>("it names ", quote(names[i]), " twice");
    std::swap(graph.inputs[i], found);
  }
}

void apply_parser_option(GraphDef& graph, const std::string& key, const std::string& value) {
  namespace keys = ge::ir_option;
  if (value.empty() || key == keys::INPUT_FORMAT) return;
  if (key == keys::INPUT_SHAPE) {
    reshape_inputs(graph, value);
  } else if (key == keys::INPUT_DATA_NAMES) {
    reorder_inputs(graph, split(value, ','));
  } else if (key == keys::OUT_NODES) {
    choose_outputs(graph, value);
  } else if (key == keys::OUTPUT) {
    graph.name = value;
  } else {
    warn_once(join("the parser's option ", quote(key), " is unknown, and has no effect"));
  }
}

// The handle gets a new state, since its copies should keep what they had.
void set_parsed(ge::Graph& handle, const Graph& model, const OptionMap& options) {
  GraphDef graph = GraphBuilder::of(model).graph();
  for (const auto& [key, value] : options) {
    try {
      apply_parser_option(graph, text_of(key), text_of(value));
    } catch (const Error&) {
      rethrow_at(join("option ", quote(text_of(key))));
    }
  }
  auto state = std::make_shared<GraphState>();
  state->name = graph.name;
  state->parsed = std::move(graph);
  Access::state(handle) = std::move(state);
}

// The file's contents tell its format.
ge::graphStatus parse_file(const char* call, const char* path, const OptionMap& options, ge::Graph& graph) {
  return catch_errors(call, [&] {
    check_not_null(path, "the path");
    set_parsed(graph, Graph::load(path), options);
  });
}

}  // namespace
}  // namespace hr::compat

namespace ge {

using namespace hr::compat;

graphStatus Graph::LoadFromFile(const AscendString& path) {
  return catch_errors("LoadFromFile", [&] { set_parsed(*this, hr::Graph::load(text_of(path)), {}); });
}

graphStatus aclgrphParseONNX(const char* path, const OptionMap& options, Graph& graph) {
  return parse_file("aclgrphParseONNX", path, options, graph);
}

graphStatus aclgrphParseTensorFlow(const char* path, const OptionMap& options, Graph& graph) {
  return parse_file("aclgrphParseTensorFlow", path, options, graph);
}

graphStatus aclgrphParseONNXFromMem(const char* bytes, size_t size, const OptionMap& options, Graph& graph) {
  return catch_errors("aclgrphParseONNXFromMem", [&] {
    check_not_null(bytes, "the buffer");
    set_parsed(graph, hr::Graph::from_bytes(std::as_bytes(std::span(bytes, size))), options);
  });
}

}  // namespace ge
