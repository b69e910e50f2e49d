#include "engine/compiler.h"

#include <algorithm>
#include <chrono>

#include "base/fail.h"
#include "base/log.h"
#include "engine/devices.h"
#include "engine/inputs.h"
#include "engine/plan_info.h"
#include "passes/passes.h"
#include "plan/fold_constants.h"

namespace hr {

static std::vector<lower::Entry> first_entries(const lower::Source& source) {
  std::vector<lower::Entry> entries;
  for (int32_t block = 0; block < std::ssize(source.blocks()); ++block)
    entries.push_back(lower::first_entry(source, block));
  return entries;
}

Compiler::Compiler(GraphDef graph, const ModelOptions& options, cache::Location location, std::string name)
    : source_(std::move(graph)),
      first_entries_(first_entries(source_)),
      backend_(backend_for(options, source_)),
      labels_([this](int32_t origin) {
        return origin < 0 ? "an output" : hr::describe(*source_.nodes()[origin].def);
      }),
      thread_cap_(options.threads == 0 ? ThreadPool::shared().size()
                                       : std::min(options.threads, ThreadPool::shared().size())),
      location_(std::move(location)),
      name_(std::move(name)),
      weights_(empty_store()) {
  HR_ASSERT(thread_cap_ > 0);
}

WeightStore Compiler::empty_store() {
  return WeightStore([this](const Digest& key, const ir::Type& type) {
    return cache_ ? cache_->find_weight(key, type) : std::nullopt;
  });
}

// Keyed by their contents, weights and all that is made from them are the same in any model and process.
void Compiler::open_cache() {
  if (cache_ || location_.folder.empty()) return;
  cache_.emplace(location_, source_.graph(), name_, backend_->target(), thread_cap_);
  source_.key_weights([&](const Tensor& weight) { return cache_->fingerprint().key_of(weight); });
}

std::string Compiler::describe(const lower::Entry& entry, std::span<const Datum> inputs) const {
  return &entry == first_entries_.data() ? describe_sizes(source_.graph(), inputs)
                                         : join("graph ", entry.block, " from node ", entry.place);
}

trace::Subject Compiler::subject() const {
  return handle_.get([&] { return name_.empty() ? location_.key : name_; });
}

Tracing Compiler::tracing_for(const CompiledStage& stage) const {
  const bool is_first_run = stage.handle.is_first_use();
  if (!trace::is_on(trace::kKernels)) return {};
  const auto describe_plan = [&] {
    return trace::PlanInfo{subject(), thread_cap_,
                           std::ranges::none_of(source_.graph().inputs, has_open_sizes) && is_whole(stage),
                           describe_steps(stage, source_, *backend_)};
  };
  return {stage.handle.get(describe_plan), is_first_run, true};
}

trace::Event Compiler::event_for(trace::Kind kind, const lower::Entry& entry,
                                 std::span<const Datum> inputs) const {
  const auto model = static_cast<int64_t>(subject());
  return {kind, 0, kind == trace::Kind::kCompile ? "compile" : "cache look-up",
          trace::subject_for(describe(entry, inputs)), model};
}

std::optional<CompiledStage> Compiler::look_up(const Digest& key, const lower::Entry& entry,
                                               std::span<const Datum> inputs) {
  if (location_.folder.empty()) return std::nullopt;
  trace::Span span(trace::kCalls, [&] { return event_for(trace::Kind::kCacheLookup, entry, inputs); });
  open_cache();
  std::optional<CompiledStage> found = cache_->find(key, describe(entry, inputs), weights_);
  if (found) backend_->load(found->plan, labels_);
  if (trace::Event* event = span.event()) event->b = found ? 1 : 0;
  return found;
}

CompiledStage Compiler::compile(const lower::Entry& entry, std::span<const Datum> inputs) {
  const trace::Span span(trace::kCalls, [&] { return event_for(trace::Kind::kCompile, entry, inputs); });
  const auto started = std::chrono::steady_clock::now();
  lower::Stage stage = lower::lower_stage(source_, entry, inputs);
  const bool are_shapes_final =
      &entry == first_entries_.data() && std::ranges::none_of(source_.graph().inputs, has_open_sizes);
  ir::Program program = backend_->prepare(ir::run_passes(std::move(stage.program), ir::standard_passes()),
                                          are_shapes_final, every_node);
  Folded folded = fold_constants(ir::fuse_elementwise(std::move(program)), weights_, backend_->host(),
                                 threads(), labels_);
  Plan plan = make_plan(std::move(folded.program), *backend_, thread_cap_);
  backend_->load(plan, labels_);
  if (log_enabled(LogLevel::kInfo)) {
    const auto took =
        std::chrono::duration_cast<std::chrono::microseconds>(std::chrono::steady_clock::now() - started);
    log(LogLevel::kInfo, join("compiled ", count_of(plan.steps.size(), "step"), " for ",
                              describe(entry, inputs), " in ", took.count(), " us"));
  }
  if (log_enabled(LogLevel::kDebug)) log(LogLevel::kDebug, "plan:\n" + to_text(plan, *backend_));
  const bool draws = std::ranges::count(plan.program.nodes, ir::Op::kRandom, &ir::Node::op) > 0;
  return {std::move(plan), std::move(stage.exit), draws, folded.own_bytes};
}

void Compiler::add_to_key(const lower::Entry::Input& input, const Tensor& tensor) {
  hasher_.add(input.value);
  hasher_.add(input.by_value);
  hasher_.add(tensor.dtype());
  hasher_.add(tensor.shape());
  if (input.by_value) hasher_.add_bytes(tensor.data(), tensor.byte_size());
}

StagePointer Compiler::known_stage(std::span<const Tensor* const> inputs) {
  const std::lock_guard lock(mutex_);
  hasher_.add(first_entries_[0].block);
  hasher_.add(first_entries_[0].place);
  for (size_t i = 0; i < inputs.size(); ++i) add_to_key(first_entries_[0].inputs[i], *inputs[i]);
  return plans_[{0, 0}].find(hasher_.finish());
}

StagePointer Compiler::stage_for(const lower::Entry& entry, std::span<const Datum> inputs) {
  std::unique_lock lock(mutex_);
  PlanCache& plans = plans_[{entry.block, entry.place}];
  hasher_.add(entry.block);
  hasher_.add(entry.place);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto* tensor = std::get_if<Tensor>(&inputs[i]);
    if (tensor != nullptr) add_to_key(entry.inputs[i], *tensor);
    if (tensor == nullptr) hasher_.add(~entry.inputs[i].value), hasher_.add(inputs[i].index());
  }
  const Digest key = hasher_.finish();
  if (auto known = plans.find(key)) return known;

  lock.unlock();
  const std::lock_guard compiling(compile_mutex_);
  lock.lock();
  if (auto known = plans.find(key)) return known;
  lock.unlock();

  std::optional<CompiledStage> cached = look_up(key, entry, inputs);
  auto stage = std::make_shared<const CompiledStage>(cached ? std::move(*cached) : compile(entry, inputs));
  if (cache_ && !cached) {
    const trace::Span span(trace::kCalls, "cache write");
    cache_->save(key, describe(entry, inputs), *stage, weights_);
  }

  lock.lock();
  plans.add(key, stage);
  weights_.sweep();
  ++(cached ? stats_.cache_hits : stats_.compiles);
  stats_.weight_bytes = weights_.bytes();
  return stage;
}

std::vector<StagePointer> Compiler::first_stages() {
  const std::lock_guard lock(mutex_);
  return plans_[{0, 0}].stages();
}

void Compiler::forget() {
  const std::lock_guard compiling(compile_mutex_);
  const std::lock_guard lock(mutex_);
  for (auto& [place, plans] : plans_) plans = {};
  weights_ = empty_store();
  stats_.weight_bytes = 0;
}

bool Compiler::probe_cache() {
  const std::lock_guard compiling(compile_mutex_);
  open_cache();
  const bool is_known = cache_ && cache_->knows_model();
  const std::lock_guard lock(mutex_);
  return is_in_cache_ = is_known;
}

std::string_view Compiler::cache_state() {
  const std::lock_guard lock(mutex_);
  return location_.folder.empty()                                          ? "off"
         : stats_.compiles == 0 && (stats_.cache_hits > 0 || is_in_cache_) ? "hit"
                                                                           : "miss";
}

ModelStats Compiler::stats() {
  const std::lock_guard lock(mutex_);
  return stats_;
}

}  // namespace hr
