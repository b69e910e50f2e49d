#include "engine/compile/model_context.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "engine/compile/plan_info.h"
#include "engine/devices.h"
#include "engine/inputs.h"

namespace hr {

static std::vector<lower::Entry> first_entries(const lower::Source& source) {
  std::vector<lower::Entry> entries;
  for (int32_t block = 0; block < std::ssize(source.blocks()); ++block)
    entries.push_back(lower::first_entry(source, block));
  return entries;
}

static Labels labels_of(const lower::Source& source) {
  return
      [&source](int32_t origin) { return origin < 0 ? "an output" : describe(*source.nodes()[origin].def); };
}

static int thread_count_for(const ModelOptions& options) {
  if (options.threads < 0) {
    fail<InputError>("threads is ", options.threads,
                     "; give 1 or more, or leave it out to use the whole pool");
  }
  const int pool_size = ThreadPool::shared().size();
  return options.threads == 0 ? pool_size : std::min(options.threads, pool_size);
}

ModelContext::ModelContext(GraphDef graph, const ModelOptions& options, std::string name)
    : source_(std::move(graph)),
      first_entries_(first_entries(source_)),
      backend_(backend_for(options, source_)),
      labels_(labels_of(source_)),
      thread_count_(thread_count_for(options)),
      name_(std::move(name)) {}

bool ModelContext::has_fixed_shapes() const { return std::ranges::none_of(graph().inputs, has_open_sizes); }

trace::Subject ModelContext::subject() const {
  return subject_.get([&] { return name_; });
}

Tracing ModelContext::tracing_for(const CompiledStage& stage) const {
  const bool is_first_run = stage.handle.is_first_use();
  if (!trace::is_on(trace::kKernels)) return {};
  const auto describe_plan = [&] {
    const bool is_only_plan = has_fixed_shapes() && is_whole(stage);
    return trace::PlanInfo{subject(), thread_count_, is_only_plan, describe_steps(stage, source_, *backend_)};
  };
  return {.plan = stage.handle.get(describe_plan), .is_first_run = is_first_run, .is_on = true};
}

}  // namespace hr
