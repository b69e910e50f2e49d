#include "engine/run/stage_runner.h"

#include <algorithm>
#include <iterator>
#include <optional>
#include <span>
#include <utility>

#include "base/fail.h"
#include "lower/host/host_call.h"

namespace hr {

// The values with these numbers. One that is not needed again, later in `numbers` or in `still_needed`, is
// moved, so that a sequence which a loop extends is never copied.
static std::vector<Datum> take_values(std::vector<Datum>& values, std::span<const int32_t> numbers,
                                      std::span<const int32_t> still_needed = {}) {
  std::vector<int32_t> uses(values.size());
  for (const std::span<const int32_t> list : {numbers, still_needed}) {
    for (const int32_t number : list) {
      // `still_needed` also names results that are yet to come.
      if (number != lower::Exit::kNothing && number < std::ssize(values)) ++uses[number];
    }
  }
  std::vector<Datum> taken(numbers.size());
  for (size_t i = 0; i < numbers.size(); ++i) {
    const int32_t number = numbers[i];
    if (number == lower::Exit::kNothing) continue;
    --uses[number];
    if (uses[number] > 0) {
      taken[i] = values[number];
    } else {
      taken[i] = std::move(values[number]);
    }
  }
  return taken;
}

std::vector<Datum> StageRunner::run(StagePointer stage, std::vector<Datum> values) {
  while (true) {
    const Tracing tracing = context_.tracing_for(*stage);
    run_plan(*stage, tracing, values);
    run_exit(*stage, tracing, values);
    values = take_values(values, stage->exit.carried);
    if (!stage->exit.next) return values;
    stage = compiler_.stage_for(*stage->exit.next, values);
  }
}

void StageRunner::run_plan(const CompiledStage& stage, const Tracing& tracing, std::vector<Datum>& values) {
  if (stage.plan.steps.empty()) return;
  std::vector<const void*> addresses;
  addresses.reserve(values.size() + 1);
  for (const Datum& value : values) {
    const auto* tensor = std::get_if<Tensor>(&value);
    addresses.push_back(tensor != nullptr ? tensor->data() : nullptr);
  }
  const RandomSeeds::Seed seed = seeds_.next_for(stage);
  addresses.push_back(seed.data());
  std::vector<Tensor> outputs = executor_.run(stage.plan, context_.backend(), context_.threads(), addresses,
                                              context_.labels(), tracing);
  std::ranges::move(outputs, std::back_inserter(values));
}

void StageRunner::run_exit(const CompiledStage& stage, const Tracing& tracing, std::vector<Datum>& values) {
  const lower::Exit& exit = stage.exit;
  if (exit.host == lower::Source::kNone) return;
  const lower::Source::Node& node = context_.source().nodes()[exit.host];
  // A loop has no span, since its time is that of its body's kernels.
  std::optional<trace::Span> span;
  if (tracing.is_on && node.body == lower::Source::kNone) {
    const auto step = static_cast<int32_t>(stage.plan.steps.size());
    span.emplace(trace::kKernels, [&] { return tracing.event(step); });
  }
  std::vector<Datum> results = run_host_operator(node, take_values(values, exit.operands, exit.carried));
  std::ranges::move(results, std::back_inserter(values));
}

// After the node's own inputs, `operands` has the outer values that its body reads.
std::vector<Datum> StageRunner::run_host_operator(const lower::Source::Node& node,
                                                  std::vector<Datum> operands) {
  const std::vector<Datum> captured(operands.begin() + std::ssize(node.def->inputs), operands.end());
  operands.resize(node.def->inputs.size());
  lower::HostCall call(node.view(), strings_, std::move(operands));
  call.custom = node.custom.get();
  call.body = [&](std::vector<Datum> inputs) { return run_body(node.body, std::move(inputs), captured); };
  try {
    const lower::Lowering& row = *node.lowering;
    std::vector<Datum> results = row.code.host != nullptr ? row.code.host(call) : row.cast_strings(call);
    if (results.size() < node.outputs.size())
      fail<ModelError>("it has ", count_of(node.outputs.size(), "output"), ", but makes ", results.size());
    return results;
  } catch (const Error&) {
    rethrow_at(describe(*node.def));
  }
}

std::vector<Datum> StageRunner::run_body(int32_t block, std::vector<Datum> inputs,
                                         const std::vector<Datum>& captured) {
  const lower::Entry& entry = context_.first_entry(block);
  const size_t declared = entry.inputs.size() - captured.size();
  if (inputs.size() != declared)
    fail<ModelError>("its body has ", count_of(declared, "input"), ", but gets ", inputs.size());
  inputs.insert(inputs.end(), captured.begin(), captured.end());
  StagePointer stage = compiler_.stage_for(entry, inputs);
  return run(std::move(stage), std::move(inputs));
}

}  // namespace hr
