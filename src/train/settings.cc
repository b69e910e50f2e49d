#include "train/settings.h"

#include <algorithm>
#include <numbers>

#include "base/bytes.h"
#include "base/cgroup.h"
#include "base/fail.h"
#include "formats/json.h"
#include "formats/tflite/file.h"
#include "train/launcher.h"

namespace hr {

double Schedule::operator()(int64_t step) const {
  const std::vector<std::string> kinds = {"constant", "linear", "cosine", "step"};
  if (std::ranges::count(kinds, kind) == 0)
    fail<InputError>("there is no schedule ", quote(kind), suggest(kind, kinds));
  if (warmup < 0 || !(final >= 0)) fail<InputError>("a schedule's warmup and final cannot be negative");
  if (kind == "constant" && (steps != 0 || final != 0))
    fail<InputError>("a constant schedule has only a warmup");
  if (kind != "constant" && steps <= (kind == "step" ? 0 : warmup))
    fail<InputError>("a ", kind, " schedule needs steps, and more of them than its warmup");
  if (kind == "step" && final == 0) fail<InputError>("a step schedule needs final, which is its factor");
  if (step < warmup) return static_cast<double>(step + 1) / static_cast<double>(warmup);
  if (kind == "constant") return 1;
  if (kind == "step") return std::pow(final, (step - warmup) / steps);
  const double done = std::min(static_cast<double>(step - warmup) / static_cast<double>(steps - warmup), 1.0);
  return final + (1 - final) * (kind == "linear" ? 1 - done : (1 + std::cos(std::numbers::pi * done)) / 2);
}

namespace train {
namespace {

void expect(bool holds, std::string_view name, double value, std::string_view rule) {
  if (!holds || !std::isfinite(value)) fail<InputError>(name, " is ", value, ", but must be ", rule);
}

void check(const Optimizer& optimizer) {
  std::visit(
      [](const auto& given) {
        expect(given.lr >= 0, "lr", given.lr, "0 or more");
        expect(given.weight_decay >= 0, "weight_decay", given.weight_decay, "0 or more");
        if constexpr (requires { given.betas; }) {
          for (const double beta : given.betas)
            expect(beta >= 0 && beta < 1, "a beta", beta, "at least 0 and below 1");
          expect(given.eps > 0, "eps", given.eps, "above 0");
        } else {
          expect(given.momentum >= 0, "momentum", given.momentum, "0 or more");
        }
      },
      optimizer);
}

void expect_count(std::string_view name, std::optional<int64_t> count) {
  if (count && (*count < 1 || *count > INT64_MAX / 2))
    fail<InputError>(name, " is ", *count, ", but must be 1 or more");
}

// A field that is absent reads as 0.
void take_metadata(Settings& settings, const GraphDef& graph, const WeightDef& bytes) {
  const tflite::File file({bytes_in(bytes.tensor)});
  const Json found = describe(file).value("training", Json());
  if (found.is_null()) return;
  const auto number = [&](const char* key, double fallback) {
    return found.value(key, 0.0) > 0 ? found[key].get<double>() : fallback;
  };
  if (!settings.optimizer && found["optimizer"] == "sgd")
    settings.optimizer = SGD{number("learning_rate", 1e-3)};
  if (!settings.optimizer && found["optimizer"] == "adam") {
    settings.optimizer = Adam{number("learning_rate", 1e-3),
                              {number("beta_1", 0.9), number("beta_2", 0.999)},
                              number("epsilon", 1e-7)};
    settings.has_early_epsilon = true;
  }
  if (settings.loss.empty())
    settings.loss = {found["loss"] == "mean_squared_error" ? "mse" : "cross_entropy"};
  if (!settings.reduction && found["loss_reduction"] == "sum")
    settings.reduction = "sum", settings.sums_means = true;
  if (!settings.batch_size && found["batch_size"] > 0)
    settings.batch_size = found["batch_size"].get<int64_t>();
  settings.epochs = std::max<int64_t>(found["epochs"].get<int64_t>(), 1);
  if (settings.trainable.index() != 0 || settings.lora) return;
  const tflite::Subgraph& subgraph = file.subgraphs[0];
  std::vector<std::string> names;
  for (const size_t index : found["trainable_ops"]) {
    if (index >= subgraph.operators.size())
      fail<ModelError>("its training metadata names operator ", index, ", which it lacks");
    for (const WeightDef& weight : graph.weights) {
      const bool is_read = weight.stored_as && weight.stored_as->first == 0 &&
                           std::ranges::count(subgraph.operators[index].inputs, weight.stored_as->second) > 0;
      if (is_read && weight.tensor.dtype() == DType::kFloat32 && !weight.tensor.shape().empty())
        names.push_back(weight.name);
    }
  }
  if (!found["trainable_ops"].empty()) settings.trainable = names;
}

}  // namespace

Settings::Settings(TrainerOptions given, const GraphDef& graph) : TrainerOptions(std::move(given)) {
  if (graph.flatbuffer) take_metadata(*this, graph, *graph.flatbuffer);
  check(optimizer.emplace(optimizer.value_or(Adam())));
  if (reduction && reduction != "mean" && !sums())
    fail<InputError>("reduction is ", quote(*reduction), R"(, but must be "mean" or "sum")");
  expect_count("batch_size", batch_size = batch_size.value_or(32));
  expect_count("accumulate", accumulate), expect_count("classes", classes),
      expect_count("memory_budget", memory_budget);
  if (clip_norm) expect(*clip_norm > 0, "clip_norm", *clip_norm, "above 0");
  if (lora)
    expect_count("LoRA's rank", lora->rank), expect(lora->alpha > 0, "LoRA's alpha", lora->alpha, "above 0");
  if (!model.variables.empty() || model.precision != Precision::kFloat32)
    fail<InputError>("a trainer takes no variables or precision");
  if (model.threads == 0) model.threads = graph.threads;
  const Launcher launcher = Launcher::of_process();
  if (distributed == true && launcher.name.empty())
    fail<InputError>(
        "distributed is true, but no MPI launcher has started this program; run it with mpirun -n 2");
  distributed = distributed.value_or(true) && launcher.ranks > 1;
  // Where the launcher has bound this rank to cores of its own, the pool is no larger than those.
  if (model.threads == 0 && launcher.ranks_here > 1) {
    const int cores = static_cast<int>(
        std::min<int64_t>(std::thread::hardware_concurrency(), cgroup_cores().value_or(INT32_MAX)));
    model.threads = std::max(cores / launcher.ranks_here, 1);
  }
}

size_t Settings::moments() const {
  const auto* sgd = std::get_if<SGD>(&*optimizer);
  return sgd == nullptr ? 2 : sgd->momentum > 0 ? 1 : 0;
}

std::string Settings::optimizer_name() const {
  return std::holds_alternative<AdamW>(*optimizer) ? "AdamW"
         : moments() == 2                          ? "Adam"
         : moments() == 1                          ? "SGD with momentum"
                                                   : "SGD";
}

ir::Coefficients Settings::coefficients(int64_t step) const {
  const double factor = schedule ? schedule(step) : 1;
  expect(factor >= 0, "the schedule's factor", factor, "0 or more");
  return std::visit(
      [&]<class Kind>(const Kind& given) {
        ir::Coefficients c = {.rate = given.lr * factor, .penalty = given.weight_decay};
        if constexpr (std::is_same_v<Kind, AdamW>) c.keep = 1 - c.rate * std::exchange(c.penalty, 0);
        if constexpr (std::is_same_v<Kind, SGD>) {
          c.first_decay = given.momentum;
        } else {
          c.first_share = 1 - (c.first_decay = given.betas[0]),
          c.second_share = 1 - (c.second_decay = given.betas[1]);
          c.rate /= 1 - std::pow(c.first_decay, step + 1);
          c.correction = 1 / std::sqrt(1 - std::pow(c.second_decay, step + 1));
          c.epsilon = given.eps * (has_early_epsilon ? c.correction : 1);
        }
        return c;
      },
      *optimizer);
}

}  // namespace train
}  // namespace hr
