#include "engine/engine.h"

#include <algorithm>
#include <chrono>
#include <random>

#include "base/log.h"
#include "cpu/cpu_backend.h"
#include "engine/inputs.h"
#include "lower/host.h"
#include "passes/passes.h"
#include "plan/fold_constants.h"

namespace hr {

using lower::Data;

static std::vector<lower::Entry> first_entries(const lower::Source& source) {
  std::vector<lower::Entry> entries;
  for (int32_t block = 0; block < std::ssize(source.blocks()); ++block)
    entries.push_back(lower::first_entry(source, block));
  return entries;
}

// Moves what is not named again, later in `numbers` or in `kept`. A sequence that a loop extends is then
// never copied.
static Data pick(Data& values, std::span<const int32_t> numbers, std::span<const int32_t> kept = {}) {
  Data picked;
  picked.reserve(numbers.size());
  for (auto number = numbers.begin(); number != numbers.end(); ++number) {
    if (*number == lower::Exit::kNothing) {
      picked.emplace_back();
    } else if (std::find(number + 1, numbers.end(), *number) != numbers.end() ||
               std::ranges::count(kept, *number) > 0) {
      picked.push_back(values[*number]);
    } else {
      picked.push_back(std::move(values[*number]));
    }
  }
  return picked;
}

Engine::Engine(GraphDef graph, const ModelOptions& options, std::string label)
    : source_(std::move(graph)),
      first_entries_(first_entries(source_)),
      backend_(std::make_unique<cpu::CpuBackend>(cpu::chosen_isa())),
      label_(std::move(label)),
      labels_([this](int32_t origin) {
        return origin < 0 ? "an output" : describe(*source_.nodes()[origin].def);
      }),
      thread_cap_(options.threads == 0 ? ThreadPool::shared().size()
                                       : std::min(options.threads, ThreadPool::shared().size())),
      nonce_(std::random_device()()) {
  HR_ASSERT(thread_cap_ > 0);
}

Threads Engine::threads() const { return {ThreadPool::shared(), thread_cap_}; }

CompiledStage Engine::compile_stage(const lower::Entry& entry, std::span<const Datum> inputs) {
  const auto started = std::chrono::steady_clock::now();
  lower::Stage stage = lower::lower_stage(source_, entry, inputs);
  ir::Program program = backend_->prepare(ir::run_passes(std::move(stage.program), ir::standard_passes()));
  Folded folded = fold_constants(std::move(program), weights_, *backend_, threads(), labels_);
  Plan plan = make_plan(std::move(folded.program), *backend_, thread_cap_);
  if (log_enabled(LogLevel::kInfo)) {
    const auto took =
        std::chrono::duration_cast<std::chrono::microseconds>(std::chrono::steady_clock::now() - started);
    log(LogLevel::kInfo,
        join("compiled ", count_of(plan.steps.size(), "step"), " for ",
             &entry == first_entries_.data() ? describe_sizes(graph(), inputs)
                                             : join("graph ", entry.block, " from node ", entry.place),
             " in ", took.count(), " us"));
  }
  if (log_enabled(LogLevel::kDebug)) log(LogLevel::kDebug, "plan:\n" + to_text(plan, *backend_));
  const bool draws = std::ranges::count(plan.program.nodes, ir::Op::kRandom, &ir::Node::op) > 0;
  return {std::move(plan), std::move(stage.exit), draws, folded.own_bytes};
}

std::shared_ptr<const CompiledStage> Engine::stage_for(const lower::Entry& entry,
                                                       std::span<const Datum> inputs) {
  std::unique_lock lock(mutex_);
  PlanCache& plans = plans_[{entry.block, entry.place}];
  for (size_t i = 0; i < inputs.size(); ++i) {
    hasher_.add(entry.inputs[i].value);
    hasher_.add(entry.inputs[i].by_value);
    hasher_.add(inputs[i].index());
    const auto* tensor = std::get_if<Tensor>(&inputs[i]);
    if (tensor == nullptr) continue;
    hasher_.add(tensor->dtype());
    hasher_.add(tensor->shape());
    if (entry.inputs[i].by_value) hasher_.add_bytes(tensor->data(), tensor->byte_size());
  }
  const Digest key = hasher_.finish();
  if (auto known = plans.find(key)) return known;
  lock.unlock();

  const std::lock_guard compiling(compile_mutex_);
  lock.lock();
  if (auto known = plans.find(key)) return known;
  lock.unlock();
  auto stage = std::make_shared<const CompiledStage>(compile_stage(entry, inputs));
  lock.lock();
  plans.add(key, stage);
  weights_.sweep();
  ++stats_.compiles;
  stats_.weight_bytes = weights_.bytes();
  return stage;
}

void Engine::blame(const ShapeError& error, std::span<const Datum> inputs) const {
  fail<InputError>("the model cannot run on inputs ", describe_sizes(graph(), inputs), ": ", error.what());
}

std::shared_ptr<const CompiledStage> Engine::compile(const NamedShapes& shapes) {
  const Data inputs = placeholders(graph(), shapes);
  const ThreadPool::Caller caller(ThreadPool::shared());
  return first_stage(inputs);
}

std::shared_ptr<const CompiledStage> Engine::first_stage(std::span<const Datum> inputs) {
  try {
    return stage_for(first_entries_[0], inputs);
  } catch (const ShapeError& error) {
    if (std::ranges::any_of(graph().inputs, has_open_sizes)) blame(error, inputs);
    fail<ModelError>(label_, label_.empty() ? "" : ": ", error.what());
  }
}

std::vector<Tensor> Engine::run_plan(const CompiledStage& stage, const Data& inputs, Executor& executor) {
  if (stage.plan.steps.empty()) return {};
  std::vector<const void*> addresses;
  addresses.reserve(inputs.size() + 1);
  for (const Datum& input : inputs)
    addresses.push_back(std::holds_alternative<Tensor>(input) ? std::get<Tensor>(input).data() : nullptr);
  const uint32_t entropy[] = {stage.draws ? draws_++ : 0, nonce_};
  addresses.push_back(entropy);
  return executor.run(stage.plan, *backend_, threads(), addresses, labels_);
}

Data Engine::run_host(const lower::Source::Node& node, Data operands, Executor& executor) {
  const size_t own = node.def->inputs.size();
  const Data captured(operands.begin() + static_cast<int64_t>(own), operands.end());
  operands.resize(own);
  lower::HostCall call(*node.def, node.opset, std::move(operands));
  call.custom = node.custom.get();
  call.body = [&](Data inputs) {
    const lower::Entry& entry = first_entries_[node.body];
    if (const size_t declared = entry.inputs.size() - captured.size(); inputs.size() != declared) {
      fail<ModelError>("its body has ", count_of(declared, "input"), ", but gets ", inputs.size());
    }
    inputs.insert(inputs.end(), captured.begin(), captured.end());
    std::shared_ptr<const CompiledStage> stage = stage_for(entry, inputs);
    return run_stages(std::move(stage), std::move(inputs), executor);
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

Data Engine::run_stages(std::shared_ptr<const CompiledStage> stage, Data live, Executor& executor) {
  for (;; stage = stage_for(*stage->exit.next, live)) {
    const lower::Exit& exit = stage->exit;
    std::ranges::move(run_plan(*stage, live, executor), std::back_inserter(live));
    if (exit.host != lower::Source::kNone) {
      std::ranges::move(
          run_host(source_.nodes()[exit.host], pick(live, exit.operands, exit.carried), executor),
          std::back_inserter(live));
    }
    live = pick(live, exit.carried);
    if (!exit.next) return live;
  }
}

Data Engine::run(Data inputs) {
  conform_inputs(graph(), inputs);
  std::unique_ptr<Executor> idle;
  if (const std::lock_guard lock(mutex_); !idle_executors_.empty()) {
    idle = std::move(idle_executors_.back());
    idle_executors_.pop_back();
  }
  const int64_t held = idle ? idle->arena_bytes() : 0;
  const auto give_back = [&](Executor* executor) {
    const std::lock_guard lock(mutex_);
    stats_.arena_bytes += executor->arena_bytes() - held;
    idle_executors_.emplace_back(executor);
  };
  const std::unique_ptr<Executor, decltype(give_back)> executor(idle ? idle.release() : new Executor,
                                                                give_back);
  const ThreadPool::Caller caller(ThreadPool::shared());
  std::shared_ptr<const CompiledStage> stage = first_stage(inputs);
  try {
    Data outputs = run_stages(std::move(stage), inputs, *executor);
    // A plan's outputs are new, but a sequence may still hold the caller's tensors.
    for (Datum& output : outputs) {
      if (auto* sequence = std::get_if<lower::Sequence>(&output))
        std::ranges::transform(*sequence, sequence->begin(), &Tensor::clone);
    }
    return outputs;
  } catch (const ShapeError& error) {
    blame(error, inputs);
  }
}

ModelStats Engine::stats() {
  const std::lock_guard lock(mutex_);
  return stats_;
}

}  // namespace hr
