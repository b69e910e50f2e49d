#include "engine/engine.h"

#include <algorithm>
#include <chrono>

#include "base/log.h"
#include "cpu/cpu_backend.h"
#include "engine/inputs.h"
#include "passes/passes.h"
#include "plan/fold_constants.h"

namespace hr {

Engine::Engine(GraphDef graph, const ModelOptions& options, std::string label)
    : source_(std::move(graph)),
      first_entry_(lower::first_entry(source_)),
      backend_(std::make_unique<cpu::CpuBackend>(cpu::chosen_isa())),
      label_(std::move(label)),
      labels_([this](int32_t origin) {
        return origin < 0 ? "an output" : describe(*source_.nodes()[origin].def);
      }),
      thread_cap_(options.threads == 0 ? ThreadPool::shared().size()
                                       : std::min(options.threads, ThreadPool::shared().size())) {
  HR_ASSERT(thread_cap_ > 0);
}

Threads Engine::threads() const { return {ThreadPool::shared(), thread_cap_}; }

CompiledStage Engine::compile_stage(const lower::Entry& entry, std::span<const Tensor> inputs) {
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
             entry.first_node == 0 ? describe_sizes(graph(), inputs) : labels_(entry.first_node) + " onward",
             " in ", took.count(), " us"));
  }
  if (log_enabled(LogLevel::kDebug)) log(LogLevel::kDebug, "plan:\n" + to_text(plan, *backend_));
  return {std::move(plan), std::move(stage.exit), folded.own_bytes};
}

std::shared_ptr<const CompiledStage> Engine::stage_for(const lower::Entry& entry,
                                                       std::span<const Tensor> inputs) {
  std::unique_lock lock(mutex_);
  hasher_.add(entry.first_node);
  for (size_t i = 0; i < inputs.size(); ++i) {
    hasher_.add(inputs[i].dtype());
    hasher_.add(inputs[i].shape());
    hasher_.add(entry.inputs[i].value);
    hasher_.add(entry.inputs[i].by_value);
    if (entry.inputs[i].by_value) hasher_.add_bytes(inputs[i].data(), inputs[i].byte_size());
  }
  const Digest key = hasher_.finish();
  if (auto known = plans_.find(key)) return known;
  lock.unlock();

  const std::lock_guard compiling(compile_mutex_);
  lock.lock();
  if (auto known = plans_.find(key)) return known;
  lock.unlock();
  auto stage = std::make_shared<const CompiledStage>(compile_stage(entry, inputs));
  lock.lock();
  plans_.add(key, stage);
  weights_.sweep();
  ++stats_.compiles;
  stats_.weight_bytes = weights_.bytes();
  return stage;
}

void Engine::blame(const ShapeError& error, std::span<const Tensor> inputs, bool is_first_stage) const {
  if (is_first_stage && std::ranges::none_of(graph().inputs, has_open_sizes)) {
    fail<ModelError>(label_, label_.empty() ? "" : ": ", error.what());
  }
  fail<InputError>("the model cannot run on inputs ", describe_sizes(graph(), inputs), ": ", error.what());
}

std::shared_ptr<const CompiledStage> Engine::compile(const NamedShapes& shapes) {
  const std::vector<Tensor> inputs = placeholders(graph(), shapes);
  const ThreadPool::Caller caller(ThreadPool::shared());
  try {
    return stage_for(first_entry_, inputs);
  } catch (const ShapeError& error) {
    blame(error, inputs, true);
  }
}

std::vector<Tensor> Engine::run_stages(std::span<const Tensor> inputs, Executor& executor) {
  std::shared_ptr<const CompiledStage> stage;
  std::vector<Tensor> carried;
  try {
    for (std::span<const Tensor> live = inputs;; live = carried) {
      stage = stage_for(stage ? stage->exit->next : first_entry_, live);
      std::vector<Tensor> outputs = executor.run(stage->plan, *backend_, threads(), live, labels_);
      if (!stage->exit) return outputs;
      std::vector<Tensor> next;
      for (const size_t from : stage->exit->sources)
        next.push_back(from < live.size() ? live[from] : outputs[from - live.size()]);
      carried = std::move(next);
    }
  } catch (const ShapeError& error) {
    blame(error, inputs, !stage);
  }
}

std::vector<Tensor> Engine::run(std::span<const Tensor> inputs) {
  const std::vector<Tensor> converted = conform_inputs(graph(), inputs);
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
  return run_stages(converted.empty() ? inputs : converted, *executor);
}

ModelStats Engine::stats() {
  const std::lock_guard lock(mutex_);
  return stats_;
}

}  // namespace hr
