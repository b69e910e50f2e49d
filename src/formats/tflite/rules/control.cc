// Operators that run other subgraphs, and those that read and write variables.
#include <algorithm>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/fail.h"
#include "formats/tflite/options.h"
#include "formats/tflite/rule.h"
#include "formats/tflite/subgraph.h"

namespace hr::tflite {
namespace {

// The operator's inputs from `first` on, to pass to a subgraph.
Bindings arguments_of(const OperatorContext& ctx, size_t first = 0) {
  Bindings arguments;
  for (size_t i = first; i < ctx.input_count(); ++i)
    arguments.push_back(ctx.tensor(i).kind == TensorInfo::kResource ? ctx.binding(i) : Binding{ctx.input(i)});
  return arguments;
}

Scope scope_in(const OperatorContext& ctx, Frame& frame) {
  const Scope& outer = ctx.scope;
  return {.file = outer.file,
          .frame = frame,
          .prefix = outer.prefix,
          .depth = outer.depth,
          .is_initialiser = outer.is_initialiser};
}

// Inlines the subgraph that the option at `slot` names, whose outputs are the operator's.
Bindings inline_callee(const OperatorContext& ctx, Frame& frame, int slot, const Bindings& inputs) {
  const int64_t subgraph = ctx.integer(slot);
  Bindings outputs = inline_subgraph(scope_in(ctx, frame), subgraph, inputs);
  if (outputs.size() != ctx.output_count()) {
    fail<ModelError>("it has ", count_of(ctx.output_count(), "output"), ", but subgraph ", subgraph, " has ",
                     outputs.size());
  }
  return outputs;
}

// Which variable a handle stands for must be known when the model is read.
bool are_interchangeable(const Binding& a, const Binding& b) {
  return a.is_data() == b.is_data() && (a.is_data() || a.resource == b.resource);
}

// Adds an If or a Loop. Its results are the data among `outputs`, and then the new values of `variables`.
Values add_control_node(const OperatorContext& ctx, NodeDef node, const Values& inputs,
                        const Bindings& outputs, const std::vector<std::string>& variables) {
  Frame& frame = ctx.scope.frame;
  const size_t data_count = std::ranges::count_if(outputs, &Binding::is_data);
  const size_t count = data_count + variables.size();
  const Values node_results = count > 0 ? frame.builder().op(std::move(node), inputs, count) : Values();
  Values results(outputs.size());
  size_t used = 0;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].is_data()) {
      results[i] = node_results[used];
      ++used;
    } else {
      ctx.bind(i, outputs[i]);
    }
  }
  for (size_t i = 0; i < variables.size(); ++i) frame.write(variables[i], node_results[data_count + i]);
  return results;
}

Bindings inline_branch(const OperatorContext& ctx, Frame& frame, int slot) {
  Bindings inputs = arguments_of(ctx, 1);
  for (Binding& input : inputs) {
    if (input.is_data()) input.value = frame.local(input.value);
  }
  return inline_callee(ctx, frame, slot, inputs);
}

std::shared_ptr<const GraphDef> finish_branch(Frame& frame, const Bindings& outputs,
                                              const std::set<std::string>& variables) {
  for (const Binding& output : outputs) {
    if (output.is_data()) frame.output(output.value);
  }
  for (const std::string& key : variables) frame.output(frame.read(key));
  return frame.as_subgraph();
}

Values if_rule(const OperatorContext& ctx) {
  Frame then_frame(ctx.scope.frame, Frame::kBranch);
  Frame else_frame(ctx.scope.frame, Frame::kBranch);
  const Bindings then_outputs = inline_branch(ctx, then_frame, IfOptions::kThenSubgraphIndex);
  const Bindings else_outputs = inline_branch(ctx, else_frame, IfOptions::kElseSubgraphIndex);
  if (!std::ranges::equal(then_outputs, else_outputs, are_interchangeable))
    throw Unsupported("that chooses between variables");

  // Both branches give every variable that either writes.
  std::set<std::string> written = then_frame.written();
  written.insert(else_frame.written().begin(), else_frame.written().end());
  NodeDef node = {.op = "If"};
  node.subgraphs["then_branch"] = finish_branch(then_frame, then_outputs, written);
  node.subgraphs["else_branch"] = finish_branch(else_frame, else_outputs, written);
  return add_control_node(ctx, std::move(node), {as_scalar(ctx.input(0))}, then_outputs,
                          {written.begin(), written.end()});
}

Value inline_condition(const OperatorContext& ctx, Frame& frame, const Bindings& inputs) {
  const Bindings outputs =
      inline_subgraph(scope_in(ctx, frame), ctx.integer(WhileOptions::kCondSubgraphIndex), inputs);
  if (outputs.size() != 1 || !outputs[0].is_data()) fail<ModelError>("its condition must have one output");
  return as_scalar(outputs[0].value);
}

// ONNX's Loop tests at the end of its body, so the condition is inlined twice: there, and before the loop.
Values while_rule(const OperatorContext& ctx) {
  Bindings carried = arguments_of(ctx);
  if (carried.size() != ctx.output_count()) fail<ModelError>("it must have as many outputs as inputs");
  const Value no_limit;
  Values inputs = {no_limit, inline_condition(ctx, ctx.scope.frame, carried)};

  // A body first gets the iteration's number and the condition, which this one does not read.
  Frame body(ctx.scope.frame, Frame::kLoop);
  body.scalar_input(DType::kInt64);
  body.scalar_input(DType::kBool);
  for (Binding& binding : carried) {
    if (!binding.is_data()) continue;
    inputs.push_back(binding.value);
    binding.value = body.input(binding.value.dtype());
  }
  const Bindings next = inline_callee(ctx, body, WhileOptions::kBodySubgraphIndex, carried);
  body.output(inline_condition(ctx, body, next));
  if (!std::ranges::equal(next, carried, are_interchangeable)) throw Unsupported("that exchanges variables");
  for (const Binding& binding : next) {
    if (binding.is_data()) body.output(binding.value);
  }
  for (const std::string& key : body.carried()) {
    inputs.push_back(ctx.scope.frame.read(key));
    body.output(body.read(key));
  }
  NodeDef node = {.op = "Loop", .subgraphs = {{"body", body.as_subgraph()}}};
  return add_control_node(ctx, std::move(node), inputs, next, body.carried());
}

// A named operation that brings its own definition.
Values composite(const OperatorContext& ctx) {
  const Bindings outputs = inline_callee(
      ctx, ctx.scope.frame, StableHLOCompositeOptions::kDecompositionSubgraphIndex, arguments_of(ctx));
  for (size_t i = 0; i < outputs.size(); ++i) ctx.bind(i, outputs[i]);
  return Values(outputs.size());
}

Values call_once(const OperatorContext& ctx) {
  Scope scope = scope_in(ctx, ctx.scope.frame);
  scope.is_initialiser = true;
  inline_subgraph(scope, ctx.integer(CallOnceOptions::kInitSubgraphIndex), {});
  return {};
}

// A resource variable's key is this, followed by its name.
std::string resource_prefix(const OperatorContext& ctx) { return ctx.scope.prefix + "variable "; }

Values variable_handle(const OperatorContext& ctx) {
  const std::string container = ctx.options.text(VarHandleOptions::kContainer);
  const std::string name = ctx.options.text(VarHandleOptions::kSharedName);
  ctx.bind(0, {.resource = join(resource_prefix(ctx), container, container.empty() ? "" : "/", name)});
  return {Value()};
}

// Of the variable whose handle is the first input.
std::string resource_name(const OperatorContext& ctx) {
  const std::string& key = ctx.binding(0).resource;
  const std::string prefix = resource_prefix(ctx);
  if (!key.starts_with(prefix)) throw Unsupported("on a handle that no VAR_HANDLE made");
  return key.substr(prefix.size());
}

// A handle says nothing of the type and the shape, so the first operator that uses it declares the variable.

Values read_variable(const OperatorContext& ctx) {
  const std::string& key = ctx.binding(0).resource;
  ctx.declare_variable(key, resource_name(ctx), ctx.result());
  return {ctx.scope.frame.read(key)};
}

Values assign_variable_rule(const OperatorContext& ctx) {
  Frame& frame = ctx.scope.frame;
  const std::string& key = ctx.binding(0).resource;
  const std::string name = resource_name(ctx);
  const bool is_new = !frame.is_declared(key);
  ctx.declare_variable(key, name, ctx.tensor(1));
  if (!ctx.scope.is_initialiser) {
    frame.write(key, ctx.stored(1));
    return {};
  }
  // Then the declaration has made the constant its initial value.
  if (is_new && ctx.tensor(1).constant) return {};

  // A first value that has to be computed is only taken in the first run, which another variable marks.
  const Value first_value = ctx.stored(1);
  const std::string is_set = join("start of ", key);
  frame.declare(is_set, join(name, "/is_set"), Tensor::scalar(false));
  frame.write(key, where(frame.initial(is_set), frame.read(key), first_value));
  frame.write(is_set, constant(first_value, Tensor::scalar(true)));
  return {};
}

}  // namespace

std::span<const Rule> control_rules() {
  static constexpr Rule kRules[] = {
      {"ASSIGN_VARIABLE", assign_variable_rule},
      {"CALL_ONCE", call_once, CallOnceOptions::kTag},
      {"IF", if_rule, IfOptions::kTag},
      {"READ_VARIABLE", read_variable},
      {"STABLEHLO_COMPOSITE", composite, StableHLOCompositeOptions::kTag},
      {"VAR_HANDLE", variable_handle, VarHandleOptions::kTag},
      {"WHILE", while_rule, WhileOptions::kTag},
  };
  return kRules;
}

}  // namespace hr::tflite
