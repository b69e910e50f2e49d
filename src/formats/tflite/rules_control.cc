// Operators that run other subgraphs, and those that read and write variables.
#include "base/fail.h"
#include "formats/tflite/call.h"

namespace hr::tflite {
namespace {

Bindings arguments(const Call& call, size_t first = 0) {
  Bindings all;
  for (size_t i = first; i < call.inputs(); ++i)
    all.push_back(call.tensor(i).kind == TensorInfo::kResource ? call.binding(i) : Binding{call[i]});
  return all;
}

Site inside(const Call& call, Frame& frame) {
  return {call.site.file, frame, call.site.prefix, call.site.depth, call.site.initialises};
}

Bindings run(const Call& call, Frame& frame, int slot, const Bindings& inputs) {
  Bindings outputs = lay_out(inside(call, frame), call.integer(slot), inputs);
  if (outputs.size() != call.outputs())
    fail<ModelError>("it has ", count_of(call.outputs(), "output"), ", but subgraph ", call.integer(slot),
                     " has ", outputs.size());
  return outputs;
}

// Adds `node`, whose results are the data among `outputs`, and then the new values of the variables in
// `keys`.
Values finish(const Call& call, NodeDef node, const Values& inputs, const Bindings& outputs,
              const std::vector<std::string>& keys) {
  size_t count = keys.size();
  for (const Binding& output : outputs) count += is_given(output.value) ? 1 : 0;
  const Values made = count > 0 ? call.site.frame.graph().op(std::move(node), inputs, count) : Values();
  auto next = made.begin();
  Values results(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i)
    is_given(outputs[i].value) ? void(results[i] = *next++) : call.bind(i, outputs[i]);
  for (const std::string& key : keys) call.site.frame.write(key, *next++);
  return results;
}

Values branch(const Call& call) {
  Frame frames[] = {{call.site.frame, Frame::kBranch}, {call.site.frame, Frame::kBranch}};
  Bindings outputs[2];
  std::set<std::string> written;
  for (const int i : {0, 1}) {
    Bindings inputs = arguments(call, 1);
    for (Binding& input : inputs) {
      if (is_given(input.value)) input.value = frames[i].local(input.value);
    }
    outputs[i] = run(call, frames[i], i, inputs);
    written.insert(frames[i].written().begin(), frames[i].written().end());
  }
  NodeDef node = {.op = "If"};
  for (const int i : {0, 1}) {
    for (size_t k = 0; k < call.outputs(); ++k) {
      if (is_given(outputs[0][k].value) != is_given(outputs[1][k].value) ||
          (!is_given(outputs[0][k].value) && outputs[0][k].resource != outputs[1][k].resource))
        throw Unsupported("that chooses between variables");
      if (is_given(outputs[i][k].value)) frames[i].output(outputs[i][k].value);
    }
    for (const std::string& key : written) frames[i].output(frames[i].read(key));
    node.subgraphs[i == 0 ? "then_branch" : "else_branch"] =
        std::make_shared<GraphDef>(frames[i].graph().graph());
  }
  return finish(call, std::move(node), {reshape(call[0], Shape())}, outputs[0],
                {written.begin(), written.end()});
}

Value condition(const Call& call, Frame& frame, const Bindings& inputs) {
  const Bindings outputs = lay_out(inside(call, frame), call.integer(0), inputs);
  if (outputs.size() != 1 || !is_given(outputs[0].value))
    fail<ModelError>("its condition must have one output");
  return reshape(outputs[0].value, Shape());
}

// ONNX's loop tests at the end of its body, so the condition is laid out twice.
Values loop(const Call& call) {
  Bindings carried = arguments(call);
  if (carried.size() != call.outputs()) fail<ModelError>("it must have as many outputs as inputs");
  Values inputs = {Value(), condition(call, call.site.frame, carried)};
  Frame body(call.site.frame, Frame::kLoop);
  body.scalar_input(DType::kInt64), body.scalar_input(DType::kBool);
  for (Binding& each : carried) {
    if (is_given(each.value)) each.value = body.input(inputs.emplace_back(each.value).dtype());
  }
  const Bindings next = run(call, body, 1, carried);
  body.output(condition(call, body, next));
  for (size_t i = 0; i < next.size(); ++i) {
    if (is_given(next[i].value) != is_given(carried[i].value) ||
        (!is_given(next[i].value) && next[i].resource != carried[i].resource))
      throw Unsupported("that exchanges variables");
    if (is_given(next[i].value)) body.output(next[i].value);
  }
  for (const std::string& key : body.carried())
    inputs.push_back(call.site.frame.read(key)), body.output(body.read(key));
  return finish(call,
                {.op = "Loop", .subgraphs = {{"body", std::make_shared<GraphDef>(body.graph().graph())}}},
                inputs, next, body.carried());
}

// A named operation that brings its own definition.
Values composite(const Call& call) {
  Values results;
  for (const Binding& output : run(call, call.site.frame, 1, arguments(call)))
    call.bind(results.size(), output), results.emplace_back();
  return results;
}

Values call_once(const Call& call) {
  Site site = inside(call, call.site.frame);
  site.initialises = true;
  lay_out(site, call.integer(0), {});
  return {};
}

Values handle(const Call& call) {
  const std::string container = call.options.text(0), name = call.options.text(1);
  call.bind(0, {Value(), join(call.site.prefix, "variable ", container, container.empty() ? "" : "/", name)});
  return {Value()};
}

// The first operator that touches a variable tells its type and shape.
std::string declared(const Call& call, const TensorInfo& like) {
  const std::string& key = call.binding(0).resource;
  const std::string start = call.site.prefix + "variable ";
  if (!key.starts_with(start)) throw Unsupported("on a handle that no VAR_HANDLE made");
  call.declare(key, key.substr(start.size()), like);
  return key;
}

Values assign(const Call& call) {
  Frame& frame = call.site.frame;
  const bool is_new = !frame.is_declared(call.binding(0).resource);
  const std::string key = declared(call, call.tensor(1));
  if (!call.site.initialises) return frame.write(key, call.stored(1)), Values();
  if (is_new && call.tensor(1).constant) return {};
  // A first value that has to be computed is only taken in the first run.
  const std::string started = join("start of ", key);
  frame.declare(started, join(key.substr(key.find("variable ") + 9), "/is_set"), Tensor::scalar(false));
  frame.write(key, where(frame.initial(started), frame.read(key), call.stored(1)));
  frame.write(started, constant(call.stored(1), Tensor::scalar(true)));
  return {};
}

}  // namespace

std::span<const Rule> control_rules() {
  static constexpr Rule kRules[] = {
      {"ASSIGN_VARIABLE", assign},
      {"CALL_ONCE", call_once, 103},
      {"IF", branch, 92},
      {"READ_VARIABLE",
       [](const Call& call) { return Values{call.site.frame.read(declared(call, call.result()))}; }},
      {"STABLEHLO_COMPOSITE", composite, 256 + 21},
      {"VAR_HANDLE", handle, 111},
      {"WHILE", loop, 93},
  };
  return kRules;
}

}  // namespace hr::tflite
