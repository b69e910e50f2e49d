#include "flow/workers/workers.h"

#include <algorithm>
#include <map>

#include "base/cpu_budget.h"
#include "base/fail.h"
#include "flow/layout/layout.h"

namespace hr::flow {
namespace {

// Set once, while the Python package is imported.
Launcher& launcher() {
  static auto& kept = *new Launcher;
  return kept;
}

// For each shared object, the placed stage that holds it, or null for this process.
using ObjectOwners = std::map<const void*, const StageLayout*>;

// `owner` is the placed stage that holds `stage`, if any.
void check_shared_objects(const StageLayout& stage, const StageLayout* owner, ObjectOwners& owners) {
  if (stage.placed) owner = &stage;
  if (const auto* whole = std::get_if<WholeFlow>(&stage.task)) {
    for (const StageLayout& inner : whole->layout->stages) check_shared_objects(inner, owner, owners);
  }
  if (stage.function() == nullptr || !stage.function()->shares_object) return;
  const void* object = stage.function()->make_object.get();
  owners.emplace(object, owner);
  if (owners.at(object) != owner) {
    fail<ModelError>("node ", quote(stage.name),
                     " shares its object with a node in another process; "
                     "put them all in one nested flow without windows, and place that");
  }
  if (owner != nullptr && owner->replicas > 1)
    fail<ModelError>("node ", quote(stage.name), " shares one object, so ", quote(owner->name),
                     " cannot have replicas");
}

int64_t rows_to_fill(const StageLayout& stage) {
  const auto* whole = std::get_if<WholeFlow>(&stage.task);
  if (whole == nullptr) return 1;
  int64_t rows = 0;
  for (const StageLayout& inner : whole->layout->stages)
    rows += inner.replicas * (inner.batch ? inner.batch->max_size : rows_to_fill(inner));
  return std::max<int64_t>(rows, 1);
}

int64_t largest_inner_batch(const StageLayout& stage) {
  int64_t largest = 1;
  if (const auto* whole = std::get_if<WholeFlow>(&stage.task)) {
    for (const StageLayout& inner : whole->layout->stages)
      largest = std::max(largest, inner.batch ? inner.batch->max_size : largest_inner_batch(inner));
  }
  return largest;
}

}  // namespace

void set_launcher(Launcher given) { launcher() = std::move(given); }

void add_workers(Layout& layout, const cache::Location& cache) {
  ObjectOwners owners;
  int processes = 0;
  for (const StageLayout& stage : layout.stages) {
    check_shared_objects(stage, nullptr, owners);
    if (stage.placed && stage.placed->place() == Where::kProcess) processes += stage.replicas;
  }
  for (StageLayout& stage : layout.stages) {
    if (!stage.placed) continue;
    Placed& placed = *stage.placed;
    placed.least_rows = rows_to_fill(stage);
    placed.largest_inner_batch = largest_inner_batch(stage);
    placed.placement.threads = std::max(thread_budget() / std::max(processes, 1), 1);
    placed.placement.cache_dir = cache.folder;
    placed.placement.key = cache.key;
    try {
      if (!launcher())
        fail<ModelError>(
            "workers are started by the Python package; use that, or the command that comes with it");
      placed.make_worker = launcher()(placed.placement, WorkerLink(placed.stats));
    } catch (const Error&) {
      rethrow_at(join("node ", quote(stage.name), " cannot run in a worker"));
    }
  }
}

}  // namespace hr::flow
