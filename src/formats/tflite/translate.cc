#include "formats/tflite/translate.h"

#include <map>
#include <string>
#include <vector>

#include "base/dtype_traits.h"
#include "base/fail.h"
#include "formats/tflite/quantised.h"
#include "formats/tflite/subgraph.h"

namespace hr::tflite {
namespace {

// Users get quantised data as the file stores it. A complex number is a pair along one more axis.
TensorSpec external_spec(Frame& frame, const TensorInfo& tensor, const std::string& name) {
  TensorSpec spec = tensor.spec;
  spec.name = name;
  const std::string problem = tensor.kind == TensorInfo::kResource ? "variable handles" : tensor.problem;
  if (!problem.empty()) frame.note_unsupported("inputs or outputs with " + problem, quote(name));
  if (tensor.kind == TensorInfo::kComplex && spec.shape) spec.shape->emplace_back(2);
  return spec;
}

// An output that is no data has been noted as unsupported, and gets a placeholder.
Value stored_output(Frame& frame, const Binding& output, const TensorInfo& tensor) {
  if (output.is_data()) return as_stored(output.value, tensor.spec.dtype);
  return frame.builder().constant(Tensor::scalar(0), "");
}

// A signature may give one tensor several names, so each name is removed once it is used.
std::string take_name(Signature::Names& names, const Subgraph& graph, int64_t tensor) {
  const auto found = names.lower_bound(tensor);
  if (found == names.end() || found->first != tensor) return graph.tensors[tensor].spec.name;
  return names.extract(found).mapped();
}

std::string quote_port(const Port& port) {
  return quote(join(port.model, ":", port.subgraph, ":", port.position));
}

bool holds_real_numbers(const TensorInfo& tensor) {
  return is_float(tensor.spec.dtype) || (tensor.is_quantised() && !tensor.is_quantised_per_channel());
}

// Makes one graph of a package's models. Each subgraph is inlined once, after those that feed it.
class ModelJoiner {
 public:
  ModelJoiner(const std::deque<File>& files, const Wiring& wiring) : files_(files), wiring_(wiring) {}

  GraphDef join_all() {
    // Looking the ports up checks them, also where no output depends on them.
    for (const auto& [to, from] : wiring_.sources) {
      tensor_at(to, kInput);
      tensor_at(from, kOutput);
    }
    for (const Port& port : wiring_.outputs) {
      const TensorInfo& tensor = tensor_at(port, kOutput);
      frame_.declare_output(external_spec(frame_, tensor, tensor.spec.name));
    }
    for (const Port& port : wiring_.inputs) {
      const TensorInfo& tensor = tensor_at(port, kInput);
      if (wiring_.sources.contains(port) || inputs_.contains(port))
        fail<ModelError>("input ", quote_port(port), " is fed twice");
      inputs_[port] = {
          as_held(frame_.declare_input(external_spec(frame_, tensor, tensor.spec.name), tensor))};
    }
    Values outputs;
    for (const Port& port : wiring_.outputs)
      outputs.push_back(stored_output(frame_, output(port), tensor_at(port, kOutput)));
    return frame_.finish(outputs);
  }

 private:
  enum Direction : uint8_t { kInput, kOutput };
  static constexpr size_t kMaxJoinedGraphs = 256;

  const TensorInfo& tensor_at(const Port& port, Direction direction) const {
    if (port.model < files_.size() && port.subgraph < files_[port.model].subgraphs.size()) {
      const Subgraph& graph = files_[port.model].subgraphs[port.subgraph];
      const std::vector<int64_t>& tensors = direction == kInput ? graph.inputs : graph.outputs;
      if (port.position < tensors.size()) return graph.tensors[tensors[port.position]];
    }
    fail<ModelError>("there is no ", direction == kInput ? "input " : "output ", quote_port(port),
                     "; the form is model:subgraph:position");
  }

  Binding output(const Port& port) {
    const auto [entry, is_new] = outputs_.try_emplace({.model = port.model, .subgraph = port.subgraph});
    // It stays empty while the subgraph's inputs are being worked out.
    Bindings& outputs = entry->second;
    if (is_new) outputs = inline_model(port.model, port.subgraph);
    if (outputs.empty()) fail<ModelError>("\"model-connect\" has a cycle through model ", port.model);
    return outputs[port.position];
  }

  Bindings inline_model(size_t model, size_t subgraph) {
    if (outputs_.size() > kMaxJoinedGraphs)
      fail<ModelError>("it joins more than ", kMaxJoinedGraphs, " graphs");
    const File& file = files_[model];
    Bindings inputs;
    for (size_t i = 0; i < file.subgraphs[subgraph].inputs.size(); ++i)
      inputs.push_back(input({.model = model, .subgraph = subgraph, .position = i}));
    const Scope scope = {.file = file, .frame = frame_, .prefix = join("model", model, "/")};
    return inline_subgraph(scope, static_cast<int64_t>(subgraph), inputs);
  }

  Binding input(const Port& port) {
    if (const auto given = inputs_.find(port); given != inputs_.end()) return given->second;
    const auto source = wiring_.sources.find(port);
    if (source == wiring_.sources.end()) {
      fail<ModelError>("nothing feeds input ", quote_port(port),
                       "; list it in \"pkg-inputs\" or \"model-connect\"");
    }
    const TensorInfo& from = tensor_at(source->second, kOutput);
    const TensorInfo& to = tensor_at(port, kInput);
    const Value x = output(source->second).value;
    if (is_given(x) && from.spec.dtype == to.spec.dtype && from.spec.quantisation == to.spec.quantisation)
      return {x};
    if (!is_given(x) || !holds_real_numbers(from) || !holds_real_numbers(to)) {
      fail<ModelError>("output ", quote_port(source->second), " is ", describe(from.spec),
                       ", and cannot feed input ", quote_port(port), ", which is ", describe(to.spec));
    }
    const Value real = from.is_quantised() ? QuantisedType(from).dequantise(x) : x;
    return {to.is_quantised() ? QuantisedType(to).quantise(real) : cast(real, to.spec.dtype)};
  }

  const std::deque<File>& files_;
  const Wiring& wiring_;
  Frame frame_;
  // The package's own inputs.
  std::map<Port, Binding> inputs_;
  // All outputs of each subgraph, under the port of its first.
  std::map<Port, Bindings> outputs_;
};

}  // namespace

GraphDef translate(const File& file, const Signature& signature) {
  const Subgraph& graph = file.subgraphs[signature.subgraph];
  Signature unused_names = signature;
  Frame frame;
  Values stored_inputs;
  for (const int64_t index : graph.inputs) {
    const TensorInfo& tensor = graph.tensors[index];
    const std::string name = take_name(unused_names.inputs, graph, index);
    stored_inputs.push_back(frame.declare_input(external_spec(frame, tensor, name), tensor));
  }
  for (const int64_t index : graph.outputs) {
    const std::string name = take_name(unused_names.outputs, graph, index);
    frame.declare_output(external_spec(frame, graph.tensors[index], name));
  }

  Bindings inputs;
  for (const Value& input : stored_inputs) inputs.push_back({as_held(input)});
  const Bindings results =
      inline_subgraph({.file = file, .frame = frame}, static_cast<int64_t>(signature.subgraph), inputs);
  Values outputs;
  for (size_t i = 0; i < results.size(); ++i)
    outputs.push_back(stored_output(frame, results[i], graph.tensors[graph.outputs[i]]));

  GraphDef translated = frame.finish(outputs);
  for (const auto& [key, text] : file.metadata) {
    if (key == kDataDescriptionKey) translated.metadata.properties = {{key, std::string(text)}};
  }
  const Contents& contents = file.contents;
  translated.flatbuffer = WeightDef{.tensor = Tensor::view(DType::kUInt8, {std::ssize(contents.bytes)},
                                                           contents.bytes.data(), contents.owner),
                                    .file = contents.file};
  return translated;
}

GraphDef translate(const std::deque<File>& files, const Wiring& wiring) {
  return ModelJoiner(files, wiring).join_all();
}

}  // namespace hr::tflite
