#include "engine/compiler.h"

#include <algorithm>

#include "base/fail.h"
#include "base/file.h"
#include "base/log.h"
#include "engine/devices.h"
#include "engine/inputs.h"
#include "engine/plan_info.h"
#include "passes/passes.h"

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
      dump_level_(options.dump_level),
      dump_dir_(options.dump_dir),
      weights_(empty_store()),
      scheduling_(options, *backend_, thread_cap_, location_.folder) {
  if (options.threads < 0)
    fail<InputError>("threads is ", options.threads,
                     "; give 1 or more, or leave it out to use the whole pool");
  if (dump_level_ < 0 || dump_level_ > 2)
    fail<InputError>("dump_level is ", dump_level_, ", but must be 0, 1 or 2");
  if (dump_level_ == 0 && !dump_dir_.empty()) fail<InputError>("dump_dir needs a dump_level of 1 or 2");
}

WeightStore Compiler::empty_store() {
  return WeightStore([this](const Digest& key, const ir::Type& type) {
    return cache_ ? cache_->find_weight(key, type) : std::nullopt;
  });
}

// Another thread may have left these half changed, so they are not even destroyed. Plans keep their weights.
void Compiler::recover_from_fork() {
  if (compile_mutex_.try_lock()) return compile_mutex_.unlock();
  std::construct_at(&compile_mutex_), std::construct_at(&cache_), std::construct_at(&weights_, empty_store());
}

// Keyed by their contents, weights and all that is made from them are the same in any model and process.
void Compiler::open_cache() {
  if (cache_ || location_.folder.empty()) return;
  cache_.emplace(location_, source_.graph(), name_, join(backend_->target(), scheduling_.key()), thread_cap_);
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

trace::Event Compiler::event_for(trace::Kind kind, const std::string& shapes) const {
  const auto model = static_cast<int64_t>(subject());
  return {kind, 0, kind == trace::Kind::kCompile ? "compile" : "cache look-up", trace::subject_for(shapes),
          model};
}

void Compiler::dump(std::string_view tag, const ir::Program& program, int32_t block, const Plan* plan) const {
  if (dump_level_ == 0) return;
  std::error_code ignored;
  std::filesystem::create_directories(dump_dir_, ignored);
  AtomicFile file(dump_dir_ / join(tag, "-", block, ".dot"));
  file.write(to_dot(program, dump_level_ > 1, [&](ir::Value value) {
    const ir::Node& node = program[value];
    ir::DotStyle style = {{node.origin < 0 ? "" : source_.nodes()[node.origin].def->name}};
    const ir::Op maker = program[owner_of(program, value)].op;
    if (plan == nullptr || maker == ir::Op::kInput || maker == ir::Op::kConstant) return style;
    const bool on_device = plan->places[value.id].kind == Place::kDeviceArena;
    style.lines.push_back(
        join(node.op == ir::Op::kTransfer ? "to " : "", on_device ? backend_->device()->name() : "cpu"));
    style.colour = node.op == ir::Op::kTransfer ? "khaki" : on_device ? "palegreen" : "lightblue";
    return style;
  }));
  file.commit();
}

std::optional<CompiledStage> Compiler::look_up(const Digest& key, const std::string& shapes) {
  if (location_.folder.empty()) return std::nullopt;
  trace::Span span(trace::kCalls, [&] { return event_for(trace::Kind::kCacheLookup, shapes); });
  open_cache();
  std::optional<CompiledStage> found =
      dump_level_ == 0 && !scheduling_.is_measuring() ? cache_->find(key, shapes, weights_) : std::nullopt;
  if (found) backend_->load(found->plan, labels_);
  if (trace::Event* event = span.event()) event->b = found ? 1 : 0;
  return found;
}

Folded Compiler::optimise(ir::Program program, bool are_shapes_final) {
  program = scheduling_.place(ir::run_passes(std::move(program), ir::standard_passes()), threads());
  program = backend_->prepare(std::move(program), are_shapes_final, every_node);
  return fold_constants(ir::fuse_elementwise(std::move(program)), weights_, backend_->host(), threads(),
                        labels_);
}

CompiledStage Compiler::compile(const lower::Entry& entry, std::span<const Datum> inputs) {
  lower::Stage stage = lower::lower_stage(source_, entry, inputs);
  dump("before_passes", stage.program, entry.block);
  Folded folded =
      optimise(std::move(stage.program), &entry == first_entries_.data() &&
                                             std::ranges::none_of(source_.graph().inputs, has_open_sizes));
  Plan plan = make_plan(std::move(folded.program), *backend_, thread_cap_, scheduling_.ordering());
  dump("after_lower_subg", plan.program, entry.block, &plan);
  const bool draws = std::ranges::count(plan.program.nodes, ir::Op::kRandom, &ir::Node::op) > 0;
  return {std::move(plan), std::move(stage.exit), draws, folded.own_bytes};
}

CompiledStage Compiler::compile(const Derivation& derivation) {
  Folded folded = optimise(derivation.lower(), false);
  Plan plan = derivation.finish(std::move(folded.program), [&](ir::Program program) {
    return make_plan(std::move(program), *backend_, thread_cap_, scheduling_.ordering());
  });
  if (derivation.has_gradients) dump("after_lower_subg", plan.program, 0, &plan);
  return {std::move(plan), {}, true, folded.own_bytes, derivation.has_gradients};
}

void Compiler::add_to_key(const lower::Entry::Input& input, const Tensor& tensor) {
  hasher_.add(input.value);
  hasher_.add(input.by_value);
  hasher_.add(tensor.dtype());
  hasher_.add(tensor.shape());
  if (input.by_value) hasher_.add_bytes(tensor.data(), tensor.byte_size());
}

lower::Stage Compiler::lower_first_stage(std::span<const Datum> inputs) {
  const std::lock_guard compiling(compile_mutex_);
  return lower::lower_stage(source_, first_entries_[0], inputs);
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
  return add_stage(plans, key, describe(entry, inputs), [&] { return compile(entry, inputs); });
}

StagePointer Compiler::stage_for(const Derivation& derivation) {
  std::unique_lock lock(mutex_);
  PlanCache& plans = plans_[{0, 0}];
  if (auto known = plans.find(derivation.key)) return known;
  lock.unlock();
  return add_stage(plans, derivation.key, derivation.describe(), [&] { return compile(derivation); });
}

void Compiler::store(const Digest& key, const std::string& shapes, CompiledStage& stage) {
  const trace::Span span(trace::kCalls, "cache write");
  cache_->save(key, shapes, stage, weights_);
  if (!cache::is_shared_by_workers || stats().weight_bytes > 0) return;
  WeightStore mapped = empty_store();
  std::optional<CompiledStage> again = cache_->find(key, shapes, mapped);
  if (!again) return;
  backend_->load(again->plan, labels_);
  stage.plan = std::move(again->plan), weights_ = std::move(mapped);
}

StagePointer Compiler::add_stage(PlanCache& plans, const Digest& key, const std::string& shapes,
                                 const std::function<CompiledStage()>& compile) {
  const std::lock_guard compiling(compile_mutex_);
  std::unique_lock lock(mutex_);
  if (auto known = plans.find(key)) return known;
  lock.unlock();

  std::optional<CompiledStage> found = look_up(key, shapes);
  const bool cached = found.has_value();
  if (!cached) {
    const trace::Span span(trace::kCalls, [&] { return event_for(trace::Kind::kCompile, shapes); });
    const trace::Time started = trace::now();
    Plan& plan = found.emplace(compile()).plan;
    backend_->load(plan, labels_);
    log(LogLevel::kInfo, join("compiled ", count_of(plan.steps.size(), "step"), " for ", shapes, " in ",
                              (trace::now() - started) / 1000, " us"));
    if (log_enabled(LogLevel::kDebug)) log(LogLevel::kDebug, "plan:\n" + to_text(plan, *backend_));
  }
  if (cache_ && !cached) store(key, shapes, *found);
  auto stage = std::make_shared<const CompiledStage>(std::move(*found));

  lock.lock();
  if (plans.add(key, stage)) weights_.sweep();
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
