// A model's life: opening, compiling, loading and unloading.
#include "engine/engine.h"

#include <algorithm>
#include <random>
#include <thread>

#include "base/memory.h"
#include "engine/inputs.h"
#include "engine/task_queue.h"
#include "headrace/interrupt.h"

namespace hr {

static ModelOptions completed(ModelOptions options, const GraphDef& graph) {
  if (options.threads == 0) options.threads = graph.threads;
  return options;
}

static cache::Location location_of(const ModelOptions& options, const std::filesystem::path& path,
                                   const std::string& node) {
  cache::Location location = cache::locate(options.cache_dir, options.key, path.stem().native());
  location.node = node;
  return location;
}

static bool binds(const LoadOptions& options) {
  return !options.frozen_inputs.empty() || !options.host_inputs.empty() || options.arena;
}

Engine::Engine(GraphDef graph, const ModelOptions& options, const std::filesystem::path& path,
               const std::string& node)
    : Engine(std::move(graph), options, path, location_of(options, path, node)) {}

Engine::Engine(GraphDef graph, const ModelOptions& options, const std::filesystem::path& path,
               cache::Location location)
    : options_(completed(options, graph)),
      path_(path),
      absolute_path_(path.empty() ? path : std::filesystem::absolute(path)),
      compiler_(std::move(graph), options_, std::move(location), path_.filename()),
      variables_(this->graph(), options.variables),
      entropy_{std::random_device()()},
      loading_(std::make_shared<Loading>(this->graph(), LoadOptions())) {}

Model Engine::as_node(const cache::Location& pipeline, const std::string& node) {
  if (pipeline.folder.empty() || !options_.cache_dir.empty() || is_bound()) return model();
  ModelOptions options = options_;
  options.cache_dir = pipeline.folder, options.key = options_.key.value_or(pipeline.key),
  options.variables = variables();
  return Model(std::make_shared<Engine>(graph(), options, path_, options_.key ? "" : node));
}

bool Engine::is_bound() {
  const std::lock_guard lock(mutex_);
  return is_bound_;
}

std::shared_ptr<Loading> Engine::loading() {
  const std::lock_guard lock(mutex_);
  return loading_;
}

ModelStats Engine::stats() {
  ModelStats stats = compiler_.stats();
  stats.arena_bytes = loading()->arena_bytes();
  return stats;
}

void Engine::blame(const ShapeError& error, std::span<const Datum> inputs) const {
  fail<InputError>("the model cannot run on inputs ", describe_sizes(graph(), inputs), ": ", error.what());
}

StagePointer Engine::first_stage(std::span<const Datum> inputs) {
  try {
    return compiler_.stage_for(compiler_.first_entry(0), inputs);
  } catch (const ShapeError& error) {
    if (std::ranges::any_of(graph().inputs, has_open_sizes)) blame(error, inputs);
    for (size_t i = 0; i < graph().inputs.size(); ++i) {
      const auto* tensor = std::get_if<Tensor>(&inputs[i]);
      if (tensor != nullptr && is_other_batch(graph(), graph().inputs[i], tensor->shape()))
        blame(error, inputs);
    }
    fail<ModelError>(path_.empty() ? "" : quote(path_.native()) + ": ", error.what());
  }
}

StagePointer Engine::compile(const NamedShapes& shapes) {
  const trace::Span compiling = span("Model.compile");
  NamedShapes all = shapes;
  const std::shared_ptr<Loading> bound = loading();
  for (size_t i = 0; i < graph().inputs.size(); ++i) {
    if (const Tensor* frozen = bound->frozen(i)) all.emplace(graph().inputs[i].name, frozen->shape());
  }
  const lower::Data inputs = placeholders(graph(), all);
  const ThreadPool::Caller caller(ThreadPool::shared());
  return first_stage(inputs);
}

ModelSummary Engine::summarise(const CompiledStage& stage) {
  const ir::Program& program = stage.plan.program;
  ModelSummary summary = {is_whole(stage), static_cast<size_t>(stage.plan.arena_bytes() + kAlignment),
                          compiler_.stats().weight_bytes, graph().outputs};
  for (size_t i = 0; summary.is_static && i < summary.outputs.size(); ++i) {
    const ir::Type& type = program[program.outputs[i]].type;
    summary.outputs[i].dtype = type.dtype;
    summary.outputs[i].shape.emplace(type.shape.begin(), type.shape.end());
  }
  return summary;
}

// Where sizes are open and none has been named, any that the model accepts will pack its weights.
void Engine::compile_for_load(const Loading& loading) {
  for (const int64_t guess : {1, 32, 224, 1024}) {
    NamedShapes shapes;
    bool has_guessed = false;
    for (size_t i = 0; i < graph().inputs.size(); ++i) {
      const TensorSpec& spec = graph().inputs[i];
      Shape& shape = shapes[spec.name];
      has_guessed = has_guessed || (loading.frozen(i) == nullptr && has_open_sizes(spec));
      for (const Dim& dim : spec.shape.value_or(std::vector<Dim>(1)))
        shape.push_back(dim.size.value_or(shape.empty() && spec.shape && spec.shape->size() > 1 ? 1 : guess));
      if (loading.frozen(i) != nullptr) shape = loading.frozen(i)->shape();
    }
    if (has_guessed && !compiler_.first_stages().empty()) return;
    try {
      const ThreadPool::Caller caller(ThreadPool::shared());
      return void(first_stage(placeholders(graph(), shapes)));
    } catch (const InputError&) {
      if (!has_guessed) throw;
    }
  }
}

void Engine::take_memory(Loading& loading) {
  const trace::Span taking = span("Model.load");
  compile_for_load(loading);
  const Loading::Lease workspace(loading);
  for (const StagePointer& stage : compiler_.first_stages()) {
    workspace->executor.reserve(stage->plan);
    // The caller's arena need only fit the shapes that were compiled last.
    if (loading.has_callers_arena()) break;
  }
  workspace->executor.touch_arena();
  const std::lock_guard lock(variables_);
  for (VariableState* state : variables_.assigned()) {
    if (state->spare.size() == 0) state->spare = Tensor::zeros(state->type.dtype, state->type.shape);
  }
}

// Afterwards no run uses what was bound before, so the caller may free it.
void Engine::replace_loading(std::shared_ptr<Loading> replacement, bool is_bound) {
  std::unique_lock lock(mutex_);
  const bool must_wait = is_bound_ || !is_bound;
  if (must_wait && loading_.use_count() > 1 && TaskQueue::is_on_a_stream())
    fail<Error>("a stream's work cannot load or unload a model that has runs in flight");
  const std::shared_ptr<Loading> old = std::exchange(loading_, std::move(replacement));
  is_bound_ = is_bound;
  lock.unlock();
  for (; must_wait && old.use_count() > 1; InterruptScope::poll())
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  // Taking a lease orders this thread after the last run, which the count alone does not.
  if (must_wait) const Loading::Lease last(*old);
}

void Engine::load(const LoadOptions& options) {
  if (options.arena && device() != nullptr)
    fail<InputError>("a model on ", quote(device()->name()),
                     " works in memory of its own, so it takes no arena");
  const std::shared_ptr<Loading> bound =
      binds(options) ? std::make_shared<Loading>(graph(), options) : loading();
  // Before it is bound, so that a refusal changes nothing.
  if (!options.stream) take_memory(*bound);
  if (binds(options)) replace_loading(bound, true);
  if (options.stream)
    TaskQueue::of(*options.stream).push([self = shared_from_this(), bound] {
      return self->take_memory(*bound), lower::Data();
    });
}

void Engine::unload() {
  const trace::Span unloading = span("Model.unload");
  replace_loading(std::make_shared<Loading>(graph(), LoadOptions()), false);
  compiler_.forget();
}

void Engine::consult_cache() {
  if (compiler_.cache_state() == "off") return;
  try {
    std::ranges::any_of(graph().inputs, has_open_sizes) ? void(compiler_.probe_cache()) : void(compile({}));
  } catch (const Error&) {
    // Each message will meet the same error, and report it.
  }
}

}  // namespace hr
