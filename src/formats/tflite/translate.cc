#include "formats/tflite/translate.h"

#include <algorithm>

#include "base/element.h"
#include "base/fail.h"
#include "formats/tflite/quantised.h"

namespace hr::tflite {
namespace {

// Users get the codes as the file stores them. A complex number is a pair along one more axis.
TensorSpec spec_of(Frame& frame, const TensorInfo& tensor, const std::string& name) {
  TensorSpec spec = tensor.spec;
  spec.name = name;
  const std::string problem = tensor.kind == TensorInfo::kResource ? "variable handles" : tensor.problem;
  if (!problem.empty()) frame.note_unsupported("inputs or outputs with " + problem, quote(name));
  if (tensor.kind == TensorInfo::kComplex && spec.shape) spec.shape->emplace_back(2);
  return spec;
}

Value stored_output(Frame& frame, const Binding& made, const TensorInfo& tensor) {
  return is_given(made.value) ? as_stored(made.value, tensor.spec.dtype)
                              : frame.graph().constant(Tensor::scalar(0), "");
}

std::string text_of(const Port& port) {
  return quote(join(port.model, ":", port.subgraph, ":", port.position));
}

// Lays out each subgraph once, after those that feed it.
class Joiner {
 public:
  Joiner(const std::deque<File>& files, const Wiring& wiring) : files_(files), wiring_(wiring) {}

  GraphDef join_all() {
    for (const auto& [to, from] : wiring_.sources) tensor(to, true), tensor(from, false);
    for (const Port& port : wiring_.outputs)
      frame_.declare_output(spec_of(frame_, tensor(port, false), tensor(port, false).spec.name));
    for (const Port& port : wiring_.inputs) {
      const TensorInfo& declared = tensor(port, true);
      const Binding input = {
          as_held(frame_.declare_input(spec_of(frame_, declared, declared.spec.name), declared))};
      if (wiring_.sources.contains(port) || !inputs_.emplace(port, input).second)
        fail<ModelError>("input ", text_of(port), " is fed twice");
    }
    Values outputs;
    for (const Port& port : wiring_.outputs)
      outputs.push_back(stored_output(frame_, output(port), tensor(port, false)));
    return frame_.finish(outputs);
  }

 private:
  const TensorInfo& tensor(const Port& port, bool is_input) const {
    if (port.model < files_.size() && port.subgraph < files_[port.model].subgraphs.size()) {
      const Subgraph& graph = files_[port.model].subgraphs[port.subgraph];
      const std::vector<int64_t>& list = is_input ? graph.inputs : graph.outputs;
      if (port.position < list.size()) return graph.tensors[list[port.position]];
    }
    fail<ModelError>("there is no ", is_input ? "input " : "output ", text_of(port),
                     "; the form is model:subgraph:position");
  }

  Binding output(const Port& port) {
    const Port key = {port.model, port.subgraph};
    if (const auto [found, is_new] = outputs_.try_emplace(key); !is_new) {
      if (found->second.empty()) fail<ModelError>("\"model-connect\" has a cycle through model ", port.model);
      return found->second[port.position];
    }
    if (outputs_.size() > kMostJoined) fail<ModelError>("it joins more than ", kMostJoined, " graphs");
    const File& file = files_[port.model];
    Bindings inputs;
    for (size_t i = 0; i < file.subgraphs[port.subgraph].inputs.size(); ++i)
      inputs.push_back(input({port.model, port.subgraph, i}));
    outputs_[key] =
        lay_out({file, frame_, join("model", port.model, "/")}, static_cast<int64_t>(port.subgraph), inputs);
    return outputs_[key][port.position];
  }

  Binding input(const Port& port) {
    if (const auto given = inputs_.find(port); given != inputs_.end()) return given->second;
    const auto source = wiring_.sources.find(port);
    if (source == wiring_.sources.end())
      fail<ModelError>("nothing feeds input ", text_of(port),
                       "; list it in \"pkg-inputs\" or \"model-connect\"");
    const TensorInfo &from = tensor(source->second, false), &to = tensor(port, true);
    const Value x = output(source->second).value;
    if (is_given(x) && from.spec.dtype == to.spec.dtype && from.spec.quantisation == to.spec.quantisation)
      return {x};
    const auto is_real = [](const TensorInfo& tensor) {
      return is_float(tensor.spec.dtype) ||
             (tensor.is_quantised() && tensor.spec.quantisation->scales.size() == 1);
    };
    if (!is_given(x) || !is_real(from) || !is_real(to)) {
      fail<ModelError>("output ", text_of(source->second), " is ", describe(from.spec),
                       ", and cannot feed input ", text_of(port), ", which is ", describe(to.spec));
    }
    const Value real = from.is_quantised() ? Grid(from).real(x) : x;
    return {to.is_quantised() ? Grid(to).codes(real) : cast(real, to.spec.dtype)};
  }

  static constexpr size_t kMostJoined = 256;

  const std::deque<File>& files_;
  const Wiring& wiring_;
  Frame frame_;
  std::map<Port, Binding> inputs_;
  std::map<Port, Bindings> outputs_;
};

}  // namespace

GraphDef translate(const File& file, const Signature& signature) {
  const Subgraph& graph = file.subgraphs[signature.subgraph];
  // A signature may give one tensor several names, so each is used up.
  const auto name_of = [&](std::multimap<int64_t, std::string>& names, int64_t tensor) {
    const auto found = names.lower_bound(tensor);
    return found != names.end() && found->first == tensor ? names.extract(found).mapped()
                                                          : graph.tensors[tensor].spec.name;
  };
  Signature names = signature;
  Frame frame;
  std::vector<Value> given;
  for (const int64_t tensor : graph.inputs) {
    const TensorInfo& declared = graph.tensors[tensor];
    given.push_back(frame.declare_input(spec_of(frame, declared, name_of(names.inputs, tensor)), declared));
  }
  for (const int64_t tensor : graph.outputs)
    frame.declare_output(spec_of(frame, graph.tensors[tensor], name_of(names.outputs, tensor)));
  Bindings inputs;
  for (const Value& input : given) inputs.push_back({as_held(input)});
  Values outputs;
  for (const Binding& made : lay_out({file, frame}, static_cast<int64_t>(signature.subgraph), inputs))
    outputs.push_back(stored_output(frame, made, graph.tensors[graph.outputs[outputs.size()]]));
  GraphDef made = frame.finish(outputs);
  const auto& [bytes, owner, mapped] = file.contents;
  made.flatbuffer = {"", Tensor::view(DType::kUInt8, {std::ssize(bytes)}, bytes.data(), owner), mapped};
  return made;
}

GraphDef translate(const std::deque<File>& files, const Wiring& wiring) {
  return Joiner(files, wiring).join_all();
}

}  // namespace hr::tflite
