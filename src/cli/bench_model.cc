#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <random>

#include "base/element.h"
#include "base/progress.h"
#include "cli/values.h"
#include "engine/engine.h"
#include "engine/inputs.h"

namespace hr::cli {

static std::vector<Datum> bench_inputs(const Arguments& arguments, const GraphDef& graph) {
  if (!arguments.inputs.empty()) {
    if (!arguments.dims.empty() || !arguments.shapes.empty())
      fail<UsageError>("give either input files, or --dim and --shape");
    const NamedTensors given = read_inputs(arguments.inputs, names_of(graph.inputs));
    return in_declared_order(graph, {given.begin(), given.end()});
  }
  std::vector<Datum> inputs = placeholders(graph, choose_shapes(arguments, graph.inputs));
  inputs.resize(graph.inputs.size());
  std::mt19937 random;  // NOLINT(cert-msc32-c,cert-msc51-cpp): the same inputs every time.
  std::normal_distribution<double> normal;
  for (Datum& datum : inputs) {
    if (!std::holds_alternative<Tensor>(datum)) continue;
    Tensor& input = std::get<Tensor>(datum);
    input = Tensor::zeros(input.dtype(), input.shape());
    for (int64_t i = 0; is_float(input.dtype()) && i < input.size(); ++i)
      storer<double>(input.dtype())(input.mutable_data(), i, normal(random));
  }
  return inputs;
}

template <class Action>
static double milliseconds_of(Action action) {
  const auto started = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - started).count();
}

int bench_model(const Arguments& arguments, bool prints_times) {
  constexpr double kBudgetMs = 2000;
  std::shared_ptr<Engine> engine;
  const double open_ms =
      milliseconds_of([&] { engine = open_engine(arguments.file, arguments.model_options()); });
  std::vector<Datum> inputs = bench_inputs(arguments, engine->graph());
  conform_inputs(engine->graph(), inputs);
  const RunRequest request = {.inputs = inputs};
  const auto run = [&] { engine->run(request); };
  const double first_ms = milliseconds_of(run);

  std::vector<double> times;
  Progress progress("runs");
  for (double spent = 0, share = 0; share < 1; progress.show(std::ssize(times), share)) {
    spent += times.emplace_back(milliseconds_of(run));
    const auto runs = static_cast<double>(times.size());
    share = arguments.runs > 0 ? runs / arguments.runs : std::min(spent / kBudgetMs, runs / 3);
  }
  progress.hide();
  if (!prints_times) return 0;
  std::ranges::sort(times);
  const double median = times[times.size() / 2], p90 = times[times.size() * 9 / 10];
  const ModelStats stats = engine->stats();
  const std::string_view isa = engine->compiler().backend().target();
  if (arguments.json) {
    print(to_text({{"isa", isa},
                   {"threads", engine->compiler().threads().count},
                   {"runs", times.size()},
                   {"open_ms", open_ms},
                   {"first_run_ms", first_ms},
                   {"median_ms", median},
                   {"min_ms", times[0]},
                   {"p90_ms", p90},
                   {"weight_bytes", stats.weight_bytes},
                   {"arena_bytes", stats.arena_bytes}}) +
          "\n");
    return 0;
  }
  print(fmt::format("inputs     {}\n", describe_sizes(engine->graph(), inputs)));
  print(fmt::format("machine    {}, {}\n", isa, count_of(engine->compiler().threads().count, "thread")));
  print(fmt::format("start      {:.1f} ms to open, {:.1f} ms to compile and run once\n", open_ms, first_ms));
  print(fmt::format("run        {:.3f} ms median ({:.3f} fastest, {:.3f} p90, {})\n", median, times[0], p90,
                    count_of(times.size(), "run")));
  print(fmt::format("memory     {:.1f} MiB of weights, {:.1f} MiB of arena\n",
                    static_cast<double>(stats.weight_bytes) / 0x1p20,
                    static_cast<double>(stats.arena_bytes) / 0x1p20));
  return 0;
}

}  // namespace hr::cli
