#include "engine/compile/scheduling.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/log.h"
#include "cache/times_file.h"
#include "engine/compile/measuring.h"
#include "headrace/interrupt.h"
#include "plan/cost.h"

namespace hr {

using ir::Side;

// HEFT's two processors.
static constexpr int kHostProcessor = 0;
static constexpr int kDeviceProcessor = 1;
// Two tasks come before those of the operations. They stand for what is on each side at the start.
static constexpr int32_t kHostInputsTask = 0;
static constexpr int32_t kDeviceInputsTask = 1;
static constexpr size_t kFirstOperationTask = 2;

static Ordering::Kind executor_named(const std::string& name) {
  if (name == "linear") return Ordering::kLinear;
  if (name == "dataflow") return Ordering::kDataflow;
  if (name == "parallel") return Ordering::kParallel;
  fail<InputError>("the executor is ", quote(name), R"(, but must be "linear", "dataflow" or "parallel")");
}

static Digest digest_of_times(const Times& times) {
  Hasher hasher;
  for (const auto& [kind, samples] : times.by_kind) {
    hasher.add(kind);
    for (const auto& [size, time] : samples) {
      hasher.add(size);
      hasher.add(time);
    }
  }
  return hasher.finish();
}

// The nodes that take time in a run.
static ir::Values operations_in(const ir::Program& program) {
  const std::vector<int32_t> uses = count_uses(program);
  ir::Values operations;
  for (int32_t id = 0; id < program.size(); ++id) {
    const ir::Node& node = program.nodes[id];
    if (uses[id] > 0 && !node.is_constant && node.op != ir::Op::kInput && !ir::is_view(node.op))
      operations.push_back({id});
  }
  return operations;
}

Scheduling::Scheduling(const ModelOptions& options, const Backend& backend, int threads,
                       std::filesystem::path folder)
    : backend_(backend),
      executor_(executor_named(options.executor)),
      uses_scheduler_(options.scheduler),
      is_measuring_(options.profiling_mode),
      threads_(threads),
      folder_(std::move(folder)),
      file_name_(cache::times_name(backend.hardware(), threads)) {
  check_options(options);
  if (uses_scheduler_ && !folder_.empty()) times_ = cache::read_times(folder_, file_name_);
  key_ = make_key(options);
}

void Scheduling::check_options(const ModelOptions& options) const {
  if (is_measuring_ && !uses_scheduler_)
    fail<InputError>(
        "the heterogeneous scheduler must be enabled during profiling; turn the option scheduler on");
  if (is_measuring_ && executor_ != Ordering::kDataflow)
    fail<InputError>(R"(profiling mode works only with the "dataflow" executor, not with )",
                     quote(options.executor));
  if (uses_scheduler_ && backend_.device() == nullptr && executor_ == Ordering::kLinear)
    fail<InputError>(
        "the scheduler has nothing to choose on the CPU alone with the linear executor; give a device or "
        "another executor");
}

std::string Scheduling::make_key(const ModelOptions& options) const {
  std::string key = executor_ == Ordering::kLinear ? "" : join(", ", options.executor);
  if (is_measuring_) {
    key += ", profiling mode";
  } else if (uses_scheduler_) {
    key += ", measured times " + to_hex(digest_of_times(times_));
  }
  return key;
}

// An ordering wants the time on one thread. The CPU's were measured on all, which a short kernel does not
// use.
std::optional<double> Scheduling::microseconds_of(const ir::Program& program, const Step& step) const {
  constexpr double kShortMicroseconds = 5;
  const std::optional<double> time =
      times_.find(Work::of(program, program[step.value], step.kernel.on_device));
  if (!time || backend_.device() != nullptr) return time;
  const double parallel_part = std::max(*time - kShortMicroseconds, 0.0);
  return *time + parallel_part * (threads_ - 1);
}

Ordering Scheduling::ordering() const {
  if (!uses_scheduler_) return {executor_};
  const auto measured = [this](const ir::Program& program, const Step& step) {
    return microseconds_of(program, step);
  };
  return {executor_, measured};
}

std::vector<Side> Scheduling::allowed_sides(const ir::Program& program, const ir::Node& node) const {
  const Side forced = backend_.forced_side(program, node);
  return forced == Side::kEither ? std::vector{Side::kHost, Side::kDevice} : std::vector{forced};
}

void Scheduling::take_measurements(const ir::Program& program, const ir::Values& operations,
                                   Threads threads) {
  Times fresh;
  for (size_t i = 0; i < operations.size(); ++i) {
    const ir::Node& node = program[operations[i]];
    for (const Side side : allowed_sides(program, node)) {
      const Work work = Work::of(program, node, side == Side::kDevice);
      if (fresh.has(work)) continue;
      InterruptScope::poll();
      log(LogLevel::kInfo, join("measuring operation ", i + 1, " of ", operations.size(), ": ", work.kind));
      measure(program, node, side, backend_, threads, fresh);
    }
  }
  times_.add(fresh);
  if (!folder_.empty()) cache::add_times(folder_, file_name_, fresh);
}

// On each processor. A side that has not been measured is chosen only if neither has.
std::vector<std::optional<double>> Scheduling::times_of(const ir::Program& program, const ir::Node& node) {
  std::vector<std::optional<double>> times(2);
  for (const Side side : allowed_sides(program, node)) {
    const bool on_device = side == Side::kDevice;
    times[on_device ? kDeviceProcessor : kHostProcessor] = times_.find(Work::of(program, node, on_device));
  }
  if (times[kHostProcessor] || times[kDeviceProcessor]) return times;
  if (!has_warned_) {
    has_warned_ = true;
    log(LogLevel::kWarning, join("the scheduler has no time for ", name_of(node.op),
                                 ", so that goes where the option device says; compile the model once in "
                                 "profiling mode, with the same cache"));
  }
  const bool on_device = backend_.device() != nullptr && backend_.why_on_host(program, node).empty();
  times[on_device ? kDeviceProcessor : kHostProcessor] = estimated_microseconds(program, node) / threads_;
  return times;
}

// The mean of both directions.
double Scheduling::transfer_time(int64_t bytes) const {
  constexpr double kLatencyMicroseconds = 10;
  constexpr double kBytesPerMicrosecond = 10e3;
  const double guess = kLatencyMicroseconds + static_cast<double>(bytes) / kBytesPerMicrosecond;
  const double to_device = times_.find(Work::of_transfer(bytes, /*to_device=*/true)).value_or(guess);
  const double to_host = times_.find(Work::of_transfer(bytes, /*to_device=*/false)).value_or(guess);
  return (to_device + to_host) / 2;
}

// The last task stands for the outputs, which must end on the host.
std::vector<heft::Task> Scheduling::make_tasks(const ir::Program& program, const ir::Values& operations) {
  const std::vector<std::optional<double>> only_on_host = {0.0, std::nullopt};
  const std::vector<std::optional<double>> only_on_device = {std::nullopt, 0.0};
  std::vector<heft::Task> tasks = {{only_on_host}, {only_on_device}};
  std::vector<int32_t> task_of(program.size(), kHostInputsTask);
  const auto edges_from = [&](const ir::Values& values) {
    std::vector<heft::Edge> edges;
    for (const ir::Value value : values) {
      const ir::Value owner = owner_of(program, value);
      const ir::Node& node = program[owner];
      if (node.is_constant) continue;
      const int32_t producer = node.side == Side::kDevice ? kDeviceInputsTask : task_of[owner.id];
      edges.push_back({producer, transfer_time(node.type.bytes())});
    }
    return edges;
  };
  for (const ir::Value value : operations) {
    task_of[value.id] = static_cast<int32_t>(tasks.size());
    tasks.push_back({times_of(program, program[value]), edges_from(program[value].inputs)});
  }
  tasks.push_back({only_on_host, edges_from(program.outputs)});
  return tasks;
}

ir::Program Scheduling::place(ir::Program program, Threads threads) {
  if (!uses_scheduler_) return program;
  const ir::Values operations = operations_in(program);
  if (is_measuring_) take_measurements(program, operations, threads);

  const bool sides_overlap = executor_ == Ordering::kParallel;
  const std::vector<heft::Slot> slots = heft::schedule(make_tasks(program, operations), sides_overlap);
  for (size_t i = 0; i < operations.size(); ++i) {
    ir::Node& node = program.nodes[operations[i].id];
    // A node that is forced to one side keeps its own reason for being there.
    if (backend_.forced_side(program, node) != Side::kEither) continue;
    node.side = slots[kFirstOperationTask + i].processor == kHostProcessor ? Side::kHost : Side::kDevice;
  }
  return program;
}

}  // namespace hr
