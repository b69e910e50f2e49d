#include "engine/compile/measuring.h"

#include <algorithm>
#include <iterator>
#include <utility>
#include <vector>

#include "base/element.h"
#include "base/fail.h"
#include "base/log.h"
#include "ir/builder.h"
#include "passes/passes.h"
#include "plan/executor.h"
#include "plan/fold_constants.h"

namespace hr {
namespace {

// Zeros are valid as indices, but not as divisors or as the lengths of sequences.
Tensor dummy_operand(const ir::Type& type, ir::Op reader) {
  Tensor tensor = Tensor::zeros(type.dtype, type.shape);
  if (reader != ir::Op::kDiv && reader != ir::Op::kRemainder && reader != ir::Op::kRecurrent) return tensor;
  for (int64_t i = 0; i < tensor.size(); ++i) storer<double>(type.dtype)(tensor.mutable_data(), i, 1);
  return tensor;
}

// A program of `node` alone. The tensors to run it on are added to `inputs`.
ir::Program isolate(const ir::Program& program, const ir::Node& node, ir::Side side,
                    std::vector<Tensor>& inputs) {
  ir::Builder b;
  ir::Node copy = node;
  copy.side = side;
  for (ir::Value& input : copy.inputs) {
    const ir::Node& operand = program[input];
    Tensor tensor = dummy_operand(operand.type, node.op);
    if (operand.is_constant && !node.is_constant) {
      input = b.constant(std::move(tensor));
    } else {
      input = b.input(std::ssize(inputs), operand.type);
      inputs.push_back(std::move(tensor));
    }
  }
  const ir::Value result = b.append(std::move(copy));
  return std::move(b).finish({result});
}

// Each step's shortest time over a few runs, since noise only ever adds.
std::vector<trace::Time> time_steps(const Plan& plan, const std::vector<Tensor>& inputs,
                                    const Backend& backend, Threads threads, const Labels& labels) {
  constexpr int kMinRuns = 2;
  constexpr int kMaxRuns = 20;
  constexpr trace::Time kEnoughNanoseconds = 5'000'000;
  std::vector<const void*> addresses;
  std::ranges::transform(inputs, std::back_inserter(addresses), &Tensor::data);
  Executor executor;
  std::vector<trace::Time> least(plan.steps.size(), INT64_MAX);
  std::vector<trace::Time> times(plan.steps.size());
  const trace::Time end = trace::now() + kEnoughNanoseconds;
  for (int run = 0; run < kMinRuns || (run < kMaxRuns && trace::now() < end); ++run) {
    executor.run(plan, backend, threads, addresses, labels, {.is_on = true, .times = times});
    std::ranges::transform(least, times, least.begin(), std::ranges::min);
  }
  return least;
}

}  // namespace

void measure(const ir::Program& program, const ir::Node& node, ir::Side side, const Backend& backend,
             Threads threads, Times& times) {
  const bool on_device = side == ir::Side::kDevice;
  const Work work = Work::of(program, node, on_device);
  const Labels labels = [&](int32_t) { return work.kind; };
  try {
    std::vector<Tensor> inputs;
    WeightStore store;
    ir::Program single = isolate(program, node, side, inputs);
    single = backend.prepare(std::move(single), /*are_shapes_final=*/false, every_node);
    single = ir::fuse_elementwise(std::move(single));
    single = fold_constants(std::move(single), store, backend.host(), threads, labels).program;
    Plan plan = make_plan(std::move(single), backend, threads.count);
    backend.load(plan, labels);
    const std::vector<trace::Time> least = time_steps(plan, inputs, backend, threads, labels);
    double total = 0;
    for (size_t i = 0; i < least.size(); ++i) {
      const ir::Node& step = plan.program[plan.steps[i].value];
      const double microseconds = static_cast<double>(least[i]) / 1000;
      if (step.op != ir::Op::kTransfer) {
        total += microseconds;
      } else if (on_device && step.type.size() > 0) {
        times.add(Work::of(plan.program, step, plan.steps[i].kernel.on_device), microseconds);
      }
    }
    times.add(work, total);
  } catch (const Error& error) {
    log(LogLevel::kWarning, join("cannot measure ", error.what()));
  }
}

}  // namespace hr
