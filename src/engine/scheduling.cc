#include "engine/scheduling.h"

#include <algorithm>

#include "base/fail.h"
#include "base/log.h"
#include "cache/times_file.h"
#include "engine/measuring.h"
#include "headrace/interrupt.h"
#include "plan/cost.h"
#include "plan/heft.h"

namespace hr {

using ir::Side;

static Ordering::Kind executor_named(const std::string& name) {
  const std::vector<std::string> names = {"linear", "dataflow", "parallel"};
  const auto found = std::ranges::find(names, name);
  if (found == names.end())
    fail<InputError>("the executor is ", quote(name), R"(, but must be "linear", "dataflow" or "parallel")");
  return static_cast<Ordering::Kind>(found - names.begin());
}

Scheduling::Scheduling(const ModelOptions& options, const Backend& backend, int threads,
                       std::filesystem::path folder)
    : backend_(backend),
      executor_(executor_named(options.executor)),
      is_on_(options.scheduler),
      is_measuring_(options.profiling_mode),
      threads_(threads),
      folder_(std::move(folder)),
      file_name_(cache::times_name(backend.hardware(), threads)) {
  if (is_measuring_ && !is_on_)
    fail<InputError>(
        "the heterogeneous scheduler must be enabled during profiling; turn the option scheduler on");
  if (is_measuring_ && executor_ != Ordering::kDataflow)
    fail<InputError>(R"(profiling mode works only with the "dataflow" executor, not with )",
                     quote(options.executor));
  if (is_on_ && backend.device() == nullptr && executor_ == Ordering::kLinear)
    fail<InputError>(
        "the scheduler has nothing to choose on the CPU alone with the linear executor; give a device or "
        "another executor");
  if (executor_ != Ordering::kLinear) key_ = join(", ", options.executor);
  if (!is_on_) return;
  if (!folder_.empty()) times_ = cache::read_times(folder_, file_name_);
  Hasher hasher;
  for (const auto& [kind, samples] : times_.by_kind) {
    hasher.add(kind);
    for (const auto& [size, time] : samples) hasher.add(size), hasher.add(time);
  }
  key_ += is_measuring_ ? ", profiling mode" : ", measured times " + to_hex(hasher.finish());
}

Ordering Scheduling::ordering() const {
  if (!is_on_) return {executor_};
  return {executor_, [this](const ir::Program& program, const Step& step) {
            // The CPU's were measured on all threads, which a short kernel does not use.
            constexpr double kShortMicroseconds = 5;
            std::optional<double> time =
                times_.find(Work::of(program, program[step.value], step.kernel.on_device));
            if (time && backend_.device() == nullptr)
              *time += std::max(*time - kShortMicroseconds, 0.0) * (threads_ - 1);
            return time;
          }};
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

// The host's, then the device's. A side that has not been measured is chosen only if neither has.
std::vector<std::optional<double>> Scheduling::times_of(const ir::Program& program, const ir::Node& node) {
  std::vector<std::optional<double>> times(2);
  for (const Side side : allowed_sides(program, node))
    times[side == Side::kDevice ? 1 : 0] = times_.find(Work::of(program, node, side == Side::kDevice));
  if (times[0] || times[1]) return times;
  if (!std::exchange(has_warned_, true)) {
    log(LogLevel::kWarning, join("the scheduler has no time for ", name_of(node.op),
                                 ", so that goes where the option device says; compile the model once in "
                                 "profiling mode, with the same cache"));
  }
  const bool on_device = backend_.device() != nullptr && backend_.why_on_host(program, node).empty();
  times[on_device ? 1 : 0] = estimated_microseconds(program, node) / threads_;
  return times;
}

double Scheduling::transfer_time(int64_t bytes) const {
  constexpr double kLatency = 10, kBytesInOne = 10e3;
  const double guess = kLatency + static_cast<double>(bytes) / kBytesInOne;
  return (times_.find(Work::of_transfer(bytes, true)).value_or(guess) +
          times_.find(Work::of_transfer(bytes, false)).value_or(guess)) /
         2;
}

ir::Program Scheduling::place(ir::Program program, Threads threads) {
  if (!is_on_) return program;
  const std::vector<int32_t> uses = count_uses(program);
  ir::Values operations;
  for (int32_t id = 0; id < program.size(); ++id) {
    const ir::Node& node = program.nodes[id];
    if (uses[id] > 0 && !node.is_constant && node.op != ir::Op::kInput && !ir::is_view(node.op))
      operations.push_back({id});
  }
  if (is_measuring_) take_measurements(program, operations, threads);

  // Two tasks stand for what is on each side at the start, and one for the outputs.
  const heft::Task on_host = {{0.0, std::nullopt}}, on_device = {{std::nullopt, 0.0}};
  std::vector<heft::Task> tasks = {on_host, on_device};
  std::vector<int32_t> task_of(program.size());
  const auto needs = [&](const ir::Values& values) {
    std::vector<heft::Edge> edges;
    for (const ir::Value value : values) {
      const ir::Value owner = owner_of(program, value);
      const ir::Node& node = program[owner];
      if (!node.is_constant)
        edges.push_back(
            {node.side == Side::kDevice ? 1 : task_of[owner.id], transfer_time(node.type.bytes())});
    }
    return edges;
  };
  for (const ir::Value value : operations) {
    task_of[value.id] = static_cast<int32_t>(tasks.size());
    tasks.push_back({times_of(program, program[value]), needs(program[value].inputs)});
  }
  tasks.push_back({on_host.times, needs(program.outputs)});

  const std::vector<heft::Slot> slots = heft::schedule(tasks, executor_ == Ordering::kParallel);
  for (const ir::Value value : operations) {
    // What is forced keeps its own reason for being there.
    if (ir::Node& node = program.nodes[value.id]; backend_.forced_side(program, node) == Side::kEither)
      node.side = slots[task_of[value.id]].processor == 0 ? Side::kHost : Side::kDevice;
  }
  return program;
}

}  // namespace hr
