// `headrace bench`.
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <memory>
#include <random>
#include <variant>

#include "base/element.h"
#include "base/fail.h"
#include "base/progress.h"
#include "cli/values.h"
#include "engine/engine.h"
#include "engine/inputs.h"

namespace hr::cli {
namespace {

// The given files, or else random floats and zero integers, which are valid as indices too.
std::vector<Datum> bench_inputs(const Arguments& arguments, const GraphDef& graph) {
  if (!arguments.inputs.empty()) {
    if (names_samples(arguments))
      fail<UsageError>(
          "a model is timed on arrays, not on images, lines or tables; give no input for random ones");
    if (!arguments.dims.empty() || !arguments.shapes.empty())
      fail<UsageError>("give either input files, or --dim and --shape");
    return in_declared_order(graph, read_model_inputs(arguments.inputs, graph.inputs));
  }
  std::vector<Datum> inputs = placeholders(graph, choose_shapes(arguments, graph.inputs));
  inputs.resize(graph.inputs.size());
  std::mt19937 random;  // NOLINT(cert-msc32-c,cert-msc51-cpp): the same inputs every time.
  std::normal_distribution<double> normal;
  for (Datum& datum : inputs) {
    if (!std::holds_alternative<Tensor>(datum)) continue;
    Tensor& input = std::get<Tensor>(datum);
    input = Tensor::zeros(type_for_caller(input.dtype()), input.shape());
    if (!is_float(input.dtype())) continue;
    const Store<double> store = storer<double>(input.dtype());
    for (int64_t i = 0; i < input.size(); ++i) store(input.mutable_data(), i, normal(random));
  }
  return inputs;
}

double milliseconds_of(const std::function<void()>& action) {
  const auto started = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - started).count();
}

struct BenchTimes {
  double median_ms() const { return runs_ms[runs_ms.size() / 2]; }
  double p90_ms() const { return runs_ms[runs_ms.size() * 9 / 10]; }

  double open_ms = 0;
  double first_run_ms = 0;
  /// Of the later runs, the fastest first.
  std::vector<double> runs_ms;
};

// If `wanted_runs` is 0, it runs for about two seconds.
std::vector<double> time_runs(const std::function<void()>& run, int wanted_runs) {
  constexpr double kBudgetMs = 2000;
  constexpr double kFewestRuns = 3;
  std::vector<double> times;
  Progress progress("runs");
  double spent_ms = 0;
  double share_done = 0;
  while (share_done < 1) {
    times.push_back(milliseconds_of(run));
    spent_ms += times.back();
    const auto runs = static_cast<double>(times.size());
    share_done = wanted_runs > 0 ? runs / wanted_runs : std::min(spent_ms / kBudgetMs, runs / kFewestRuns);
    progress.show(std::ssize(times), share_done);
  }
  progress.hide();
  std::ranges::sort(times);
  return times;
}

Json bench_json(Engine& engine, const BenchTimes& times) {
  const ModelStats stats = engine.stats();
  return {{"isa", engine.compiler().context().backend().target()},
          {"threads", engine.compiler().context().threads().count},
          {"runs", times.runs_ms.size()},
          {"open_ms", times.open_ms},
          {"first_run_ms", times.first_run_ms},
          {"median_ms", times.median_ms()},
          {"min_ms", times.runs_ms[0]},
          {"p90_ms", times.p90_ms()},
          {"weight_bytes", stats.weight_bytes},
          {"arena_bytes", stats.arena_bytes}};
}

void print_bench(Engine& engine, const std::vector<Datum>& inputs, const BenchTimes& times) {
  const ModelStats stats = engine.stats();
  print(fmt::format("inputs     {}\n", describe_sizes(engine.graph(), inputs)));
  print(fmt::format("machine    {}, {}\n", engine.compiler().context().backend().target(),
                    count_of(engine.compiler().context().threads().count, "thread")));
  print(fmt::format("start      {:.1f} ms to open, {:.1f} ms to compile and run once\n", times.open_ms,
                    times.first_run_ms));
  print(fmt::format("run        {:.3f} ms median ({:.3f} fastest, {:.3f} p90, {})\n", times.median_ms(),
                    times.runs_ms[0], times.p90_ms(), count_of(times.runs_ms.size(), "run")));
  print(fmt::format("memory     {} of weights, {} of arena\n", mebibytes_text(stats.weight_bytes),
                    mebibytes_text(stats.arena_bytes)));
}

}  // namespace

int bench_model(const Arguments& arguments, bool prints_times) {
  BenchTimes times;
  std::shared_ptr<Engine> engine;
  times.open_ms = milliseconds_of([&] { engine = open_engine(arguments.file, arguments.model_options()); });
  std::vector<Datum> inputs = bench_inputs(arguments, engine->graph());
  conform_inputs(engine->graph(), inputs);
  const RunRequest request = {.inputs = inputs};
  const auto run = [&] { engine->run(request); };
  times.first_run_ms = milliseconds_of(run);
  times.runs_ms = time_runs(run, arguments.runs);
  if (!prints_times) return 0;
  if (arguments.json) {
    print_json(bench_json(*engine, times));
  } else {
    print_bench(*engine, inputs, times);
  }
  return 0;
}

}  // namespace hr::cli
