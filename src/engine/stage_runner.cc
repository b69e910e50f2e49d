#include "engine/stage_runner.h"

#include <algorithm>

#include "base/fail.h"

namespace hr {

using lower::Data;

// Moves what is not named again, later in `numbers` or in `kept`. A sequence that a loop extends is then
// never copied.
static Data pick(Data& values, std::span<const int32_t> numbers, std::span<const int32_t> kept = {}) {
  std::vector<int32_t> readers(values.size());
  for (const auto list : {numbers, kept}) {
    for (const int32_t number : list) {
      // `kept` also names results that are yet to come.
      if (number != lower::Exit::kNothing && number < std::ssize(values)) ++readers[number];
    }
  }
  Data picked(numbers.size());
  for (size_t i = 0; i < numbers.size(); ++i) {
    if (const int32_t number = numbers[i]; number != lower::Exit::kNothing)
      --readers[number] > 0 ? picked[i] = values[number] : picked[i] = std::move(values[number]);
  }
  return picked;
}

std::vector<Tensor> StageRunner::run_plan(const CompiledStage& stage, const Data& inputs,
                                          const Tracing& tracing) {
  if (stage.plan.steps.empty()) return {};
  std::vector<const void*> addresses;
  addresses.reserve(inputs.size() + 1);
  for (const Datum& input : inputs)
    addresses.push_back(std::holds_alternative<Tensor>(input) ? std::get<Tensor>(input).data() : nullptr);
  const std::array<uint32_t, 2> seed = entropy.for_stage(stage);
  addresses.push_back(seed.data());
  return executor.run(stage.plan, compiler.backend(), compiler.threads(), addresses, compiler.labels(),
                      tracing);
}

Data StageRunner::run_host(const lower::Source::Node& node, Data operands) {
  const size_t own = node.def->inputs.size();
  const Data captured(operands.begin() + static_cast<int64_t>(own), operands.end());
  operands.resize(own);
  lower::HostCall call(*node.def, node.opset, std::move(operands));
  call.custom = node.custom.get();
  call.body = [&](Data inputs) {
    const lower::Entry& entry = compiler.first_entry(node.body);
    if (const size_t declared = entry.inputs.size() - captured.size(); inputs.size() != declared) {
      fail<ModelError>("its body has ", count_of(declared, "input"), ", but gets ", inputs.size());
    }
    inputs.insert(inputs.end(), captured.begin(), captured.end());
    StagePointer stage = compiler.stage_for(entry, inputs);
    return run(std::move(stage), std::move(inputs));
  };
  try {
    Data results = node.lowering->code.host(call);
    if (results.size() < node.outputs.size())
      fail<ModelError>("it has ", count_of(node.outputs.size(), "output"), ", but makes ", results.size());
    return results;
  } catch (const Error&) {
    rethrow_at(describe(*node.def));
  }
}

Data StageRunner::run(StagePointer stage, Data live) {
  for (;; stage = compiler.stage_for(*stage->exit.next, live)) {
    const lower::Exit& exit = stage->exit;
    const Tracing tracing = compiler.tracing_for(*stage);
    std::ranges::move(run_plan(*stage, live, tracing), std::back_inserter(live));
    if (exit.host != lower::Source::kNone) {
      // A loop's time is that of its body's kernels.
      std::optional<trace::Span> span;
      if (tracing.is_on && compiler.source().nodes()[exit.host].body == lower::Source::kNone)
        span.emplace(trace::kKernels,
                     [&] { return tracing.event(static_cast<int32_t>(stage->plan.steps.size())); });
      std::ranges::move(
          run_host(compiler.source().nodes()[exit.host], pick(live, exit.operands, exit.carried)),
          std::back_inserter(live));
    }
    live = pick(live, exit.carried);
    if (!exit.next) return live;
  }
}

}  // namespace hr
