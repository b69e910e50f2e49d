#include "engine/compiler.h"

#include <memory>
#include <utility>

#include "base/log.h"
#include "base/text.h"
#include "engine/inputs.h"

namespace hr {

Compiler::Compiler(GraphDef graph, const ModelOptions& options, cache::Location location, std::string name)
    : context_(std::move(graph), options, name.empty() ? location.key : name),
      builder_(context_, options, location.folder),
      disk_(context_, std::move(location), std::move(name), builder_.target()),
      weights_(disk_.make_weight_store()) {}

// A thread that was compiling has left these half changed, so they are not even destroyed. The stages in
// memory keep their weights.
void Compiler::recover_from_fork() {
  if (compile_mutex_.try_lock()) {
    compile_mutex_.unlock();
    return;
  }
  std::construct_at(&compile_mutex_);
  disk_.abandon();
  std::construct_at(&weights_, disk_.make_weight_store());
}

StagePointer Compiler::known_stage(std::span<const DatumRef> inputs) {
  return memory_.find(context_.first_entry(), inputs).stage;
}

StagePointer Compiler::stage_for(const lower::Entry& entry, std::span<const Datum> inputs) {
  MemoryCache::Lookup lookup = memory_.find(entry, inputs);
  if (lookup.stage) return std::move(lookup.stage);
  const std::string shapes = context_.is_model_entry(entry)
                                 ? describe_sizes(context_.graph(), inputs)
                                 : join("graph ", entry.block, " from node ", entry.place);
  return load_or_build(lookup.key, shapes, [&] { return builder_.build(entry, inputs, weights_); });
}

StagePointer Compiler::stage_for(const Derivation& derivation) {
  const StageKey key = {.start = {0, 0}, .digest = derivation.key};
  if (StagePointer known = memory_.find(key)) return known;
  return load_or_build(key, derivation.describe(), [&] { return builder_.build(derivation, weights_); });
}

StagePointer Compiler::load_or_build(const StageKey& key, const std::string& shapes, const Build& build) {
  const std::lock_guard compiling(compile_mutex_);
  // Another thread may have made it while this one waited.
  if (StagePointer known = memory_.find(key)) return known;

  std::optional<CompiledStage> made = load(key.digest, shapes);
  if (made) {
    ++counters_.cache_hits;
  } else {
    made = build_and_log(shapes, build);
    save(key.digest, shapes, *made);
    ++counters_.compiles;
  }
  StagePointer stage = std::make_shared<const CompiledStage>(std::move(*made));
  const bool has_evicted = memory_.add(key, stage);
  if (has_evicted) weights_.sweep();
  counters_.weight_bytes = weights_.bytes();
  return stage;
}

trace::Span Compiler::span_for(trace::Kind kind, const char* name, const std::string& shapes) const {
  const auto make_event = [&] {
    const auto model = static_cast<int64_t>(context_.subject());
    return trace::Event{kind, 0, name, trace::subject_for(shapes), model};
  };
  return {trace::kCalls, make_event};
}

std::optional<CompiledStage> Compiler::load(const Digest& key, const std::string& shapes) {
  if (!disk_.is_on()) return std::nullopt;
  trace::Span span = span_for(trace::Kind::kCacheLookup, "cache look-up", shapes);
  disk_.open();
  std::optional<CompiledStage> stage;
  if (!builder_.has_side_effects()) stage = disk_.find(key, shapes, weights_);
  if (trace::Event* event = span.event()) event->b = stage ? 1 : 0;
  return stage;
}

CompiledStage Compiler::build_and_log(const std::string& shapes, const Build& build) {
  const trace::Span span = span_for(trace::Kind::kCompile, "compile", shapes);
  const trace::Time started = trace::now();
  CompiledStage stage = build();
  context_.backend().load(stage.plan, context_.labels());
  const trace::Time microseconds = (trace::now() - started) / 1000;
  log(LogLevel::kInfo, join("compiled ", count_of(stage.plan.steps.size(), "step"), " for ", shapes, " in ",
                            microseconds, " us"));
  if (log_enabled(LogLevel::kDebug))
    log(LogLevel::kDebug, "plan:\n" + to_text(stage.plan, context_.backend()));
  return stage;
}

void Compiler::save(const Digest& key, const std::string& shapes, CompiledStage& stage) {
  if (!disk_.is_on()) return;
  const trace::Span span(trace::kCalls, "cache write");
  disk_.save(key, shapes, stage, weights_);

  // A worker swaps the weights that it has just packed for their files, so that all workers hold one copy.
  const bool are_first_weights = counters_.weight_bytes == 0;
  if (!cache::is_shared_by_workers || !are_first_weights) return;
  WeightStore mapped_weights = disk_.make_weight_store();
  std::optional<CompiledStage> mapped = disk_.find(key, shapes, mapped_weights);
  if (!mapped) return;
  stage.plan = std::move(mapped->plan);
  weights_ = std::move(mapped_weights);
}

lower::Stage Compiler::lower_first_stage(std::span<const Datum> inputs) {
  const std::lock_guard compiling(compile_mutex_);
  return lower::lower_stage(context_.source(), context_.first_entry(), inputs, lower::Mode::kAnalyse);
}

void Compiler::forget() {
  const std::lock_guard compiling(compile_mutex_);
  memory_.clear();
  weights_ = disk_.make_weight_store();
  counters_.weight_bytes = 0;
}

bool Compiler::probe_cache() {
  const std::lock_guard compiling(compile_mutex_);
  disk_.open();
  const bool is_known = disk_.knows_model();
  counters_.is_known_to_cache = is_known;
  return is_known;
}

std::string_view Compiler::cache_state() const {
  if (!disk_.is_on()) return "off";
  return counters_.are_all_hits() ? "hit" : "miss";
}

}  // namespace hr
