#include "engine/engine.h"

#include <algorithm>
#include <chrono>
#include <mutex>
#include <thread>
#include <utility>

#include "base/dtype_traits.h"
#include "base/memory.h"
#include "engine/first_stage.h"
#include "engine/inputs.h"
#include "engine/replaced_weights.h"
#include "engine/task_queue.h"
#include "engine/tree_features.h"
#include "headrace/interrupt.h"

namespace hr {

static ModelOptions with_defaults_of(const GraphDef& graph, ModelOptions options) {
  if (options.threads == 0) options.threads = graph.threads;
  return options;
}

static cache::Location location_of(const ModelOptions& options, const std::filesystem::path& path,
                                   const std::string& node) {
  cache::Location location = cache::locate(options.cache_dir, options.key, path.stem().native());
  location.node = node;
  return location;
}

static bool binds_anything(const LoadOptions& options) {
  return !options.frozen_inputs.empty() || !options.host_inputs.empty() || options.arena;
}

// Open sizes become `guess`, except that of a batch, which becomes 1.
static Shape guess_shape(const TensorSpec& spec, int64_t guess) {
  if (!spec.shape) return {guess};
  Shape shape;
  for (const Dim& dim : *spec.shape) {
    const bool is_batch = shape.empty() && spec.shape->size() > 1;
    shape.push_back(dim.size.value_or(is_batch ? 1 : guess));
  }
  return shape;
}

Engine::Engine(GraphDef graph, const ModelOptions& options, const std::filesystem::path& path,
               const std::string& node)
    : Engine(std::move(graph), options, path, location_of(options, path, node)) {}

Engine::Engine(GraphDef graph, const ModelOptions& options, const std::filesystem::path& path,
               cache::Location location)
    : options_(with_defaults_of(graph, options)),
      path_(path),
      absolute_path_(path.empty() ? path : std::filesystem::absolute(path)),
      compiler_(std::move(graph), options_, std::move(location), path_.filename()),
      variables_(this->graph(), options.variables),
      runner_(compiler_, variables_, path_),
      loaded_(std::make_shared<LoadedState>(this->graph(), LoadOptions())) {
  check_tree_features(compiler_.context().source());
}

Model Engine::as_node(const cache::Location& pipeline, const std::string& node) {
  if (pipeline.folder.empty() || !options_.cache_dir.empty() || is_bound()) return model();
  ModelOptions options = options_;
  options.cache_dir = pipeline.folder;
  options.key = options_.key.value_or(pipeline.key);
  options.variables = variables();
  return Model(std::make_shared<Engine>(graph(), options, path_, options_.key ? "" : node));
}

bool Engine::is_bound() {
  const std::lock_guard lock(mutex_);
  return is_bound_;
}

std::shared_ptr<LoadedState> Engine::loaded() {
  const std::lock_guard lock(mutex_);
  return loaded_;
}

// The runs of the parent's other threads never end in a forked child, so their references must not count.
void Engine::forget_runs_of_parent() {
  if (loaded_.use_count() == 1) return;
  const auto keep_alive = [inherited = loaded_](LoadedState*) {};
  loaded_ = std::shared_ptr<LoadedState>(loaded_.get(), keep_alive);
}

ModelStats Engine::stats() {
  ModelStats stats = compiler_.stats();
  stats.arena_bytes = loaded()->workspaces.arena_bytes();
  return stats;
}

trace::Span Engine::call_span(const char* name) const {
  const auto make_event = [&] {
    return trace::Event{trace::Kind::kCall, 0, name, compiler_.context().subject()};
  };
  return {trace::kCalls, make_event};
}

StagePointer Engine::compile_for(const NamedShapes& shapes) {
  const std::vector<Datum> inputs = placeholders(graph(), shapes);
  const ThreadPool::Caller caller(ThreadPool::shared());
  return first_stage_for(compiler_, inputs, path_);
}

StagePointer Engine::compile(const NamedShapes& shapes) {
  const trace::Span span = call_span("Model.compile");
  const std::shared_ptr<LoadedState> state = loaded();
  NamedShapes with_frozen = shapes;
  for (size_t i = 0; i < graph().inputs.size(); ++i) {
    if (const Tensor* frozen = state->bindings.frozen(i))
      with_frozen.emplace(graph().inputs[i].name, frozen->shape());
  }
  return compile_for(with_frozen);
}

ModelSummary Engine::summarise(const CompiledStage& stage) {
  ModelSummary summary = {.is_static = is_whole(stage),
                          .arena_bytes = static_cast<size_t>(stage.plan.arena_bytes() + kAlignment),
                          .weight_bytes = compiler_.stats().weight_bytes,
                          .outputs = graph().outputs};
  if (!summary.is_static) return summary;
  const ir::Program& program = stage.plan.program;
  for (size_t i = 0; i < summary.outputs.size(); ++i) {
    const ir::Type& type = program[program.outputs[i]].type;
    summary.outputs[i].dtype = type_for_caller(type.dtype);
    summary.outputs[i].shape.emplace(type.shape.begin(), type.shape.end());
  }
  return summary;
}

void Engine::consult_cache() {
  if (compiler_.cache_state() == "off") return;
  try {
    if (compiler_.context().has_fixed_shapes()) {
      compile({});
    } else {
      compiler_.probe_cache();
    }
  } catch (const Error&) {
    // Each message will meet the same error, and report it.
  }
}

// If sizes are open and nothing has been compiled, any sizes that the model accepts will pack its weights.
void Engine::compile_for_load(const InputBindings& bindings) {
  const std::vector<TensorSpec>& specs = graph().inputs;
  bool must_guess = false;
  for (size_t i = 0; i < specs.size(); ++i)
    must_guess |= bindings.frozen(i) == nullptr && has_open_sizes(specs[i]);
  if (must_guess && !compiler_.first_stages().empty()) return;

  for (const int64_t guess : {1, 32, 224, 1024}) {
    NamedShapes shapes;
    for (size_t i = 0; i < specs.size(); ++i) {
      const Tensor* frozen = bindings.frozen(i);
      shapes[specs[i].name] = frozen != nullptr ? frozen->shape() : guess_shape(specs[i], guess);
    }
    try {
      compile_for(shapes);
      return;
    } catch (const InputError&) {
      if (!must_guess) throw;
    }
  }
}

void Engine::reserve_memory(LoadedState& loaded) {
  const trace::Span span = call_span("Model.load");
  compile_for_load(loaded.bindings);
  const WorkspacePool::Lease workspace(loaded.workspaces);
  for (const StagePointer& stage : compiler_.first_stages()) {
    workspace->executor.reserve(stage->plan);
    // The caller's arena need only fit the shapes that were compiled last.
    if (loaded.workspaces.has_callers_arena()) break;
  }
  workspace->executor.touch_arena();
  const std::lock_guard lock(variables_);
  variables_.allocate_spares();
}

// Afterwards no run uses what was bound before, so the caller may free it.
void Engine::replace_loaded(std::shared_ptr<LoadedState> replacement, bool is_bound) {
  constexpr std::chrono::microseconds kPollInterval(200);
  std::unique_lock lock(mutex_);
  // Only a first binding need not wait: it frees no memory, and the caller gets none back.
  const bool must_wait = is_bound_ || !is_bound;
  if (must_wait && loaded_.use_count() > 1 && TaskQueue::is_on_a_stream())
    fail<Error>("a stream's work cannot load or unload a model that has runs in flight");
  const std::shared_ptr<LoadedState> old = std::exchange(loaded_, std::move(replacement));
  is_bound_ = is_bound;
  lock.unlock();
  if (!must_wait) return;

  while (old.use_count() > 1) {
    std::this_thread::sleep_for(kPollInterval);
    InterruptScope::poll();
  }
  // Taking a lease orders this thread after the last run, which the count alone does not.
  const WorkspacePool::Lease last(old->workspaces);
}

void Engine::load(const LoadOptions& options) {
  if (options.arena && device() != nullptr) {
    fail<InputError>("a model on ", quote(device()->name()),
                     " works in memory of its own, so it takes no arena");
  }
  const bool binds = binds_anything(options);
  const std::shared_ptr<LoadedState> state =
      binds ? std::make_shared<LoadedState>(graph(), options) : loaded();
  // Memory comes before the binding, so that a refusal changes nothing.
  if (!options.stream) reserve_memory(*state);
  if (binds) replace_loaded(state, /*is_bound=*/true);
  if (options.stream)
    options.stream->enqueue([self = shared_from_this(), state] { self->reserve_memory(*state); });
}

void Engine::unload() {
  const trace::Span span = call_span("Model.unload");
  replace_loaded(std::make_shared<LoadedState>(graph(), LoadOptions()), /*is_bound=*/false);
  compiler_.forget();
  const std::lock_guard lock(mutex_);
  variants_.clear();
}

std::shared_ptr<Engine> Engine::variant_for(const RunInputs& inputs) {
  constexpr size_t kMaxVariants = 8;
  const auto* named = std::get_if<std::reference_wrapper<const NamedData>>(&inputs);
  if (named == nullptr) return nullptr;
  const std::vector<std::string> replaced = replaced_weights(graph(), *named);
  if (replaced.empty()) return nullptr;
  {
    const std::lock_guard lock(mutex_);
    if (is_bound_) {
      fail<InputError>("weight ", quote(replaced[0]),
                       " cannot be replaced while `load` has bound inputs or an arena; unload the model");
    }
    if (const auto found = variants_.find(replaced); found != variants_.end()) return found->second;
  }
  ModelOptions options = options_;
  options.variables = variables();
  // It stays out of the compile cache, where it would displace the model's own entries.
  const auto made =
      std::make_shared<Engine>(with_weights_as_inputs(graph(), replaced), options, path_, cache::Location());
  const std::lock_guard lock(mutex_);
  if (variants_.size() == kMaxVariants) variants_.erase(variants_.begin());
  return variants_.try_emplace(replaced, made).first->second;
}

std::vector<Datum> Engine::run(const RunRequest& request) {
  if (const std::shared_ptr<Engine> variant = variant_for(request.inputs)) return variant->run(request);
  return runner_.run(*loaded(), request);
}

Future Engine::launch(RunInputs inputs, RunOptions options) {
  const trace::Span span = call_span("Model.run_async");
  std::shared_ptr<Engine> engine = variant_for(inputs);
  if (!engine) engine = shared_from_this();
  // It shares ownership of the whole engine, which a queued run must keep alive.
  std::shared_ptr<Runner> runner(engine, &engine->runner_);
  return launcher_.launch(std::move(runner), engine->loaded(), std::move(inputs), std::move(options));
}

std::vector<Tensor> Engine::run_tensors(const RunRequest& request) {
  std::vector<Datum> outputs = run(request);
  std::vector<Tensor> tensors;
  tensors.reserve(outputs.size());
  for (Datum& output : outputs) {
    auto* tensor = std::get_if<Tensor>(&output);
    if (tensor == nullptr) {
      const TensorSpec& spec = graph().outputs[tensors.size()];
      fail<ModelError>("output ", quote(spec.name), " (", describe(spec),
                       ") is not a tensor, so only Model::run_any or Python's Model.run can give it");
    }
    tensors.push_back(std::move(*tensor));
  }
  return tensors;
}

}  // namespace hr
