#include "train/settings.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <thread>

#include "base/bytes.h"
#include "base/cgroup.h"
#include "base/fail.h"
#include "formats/json.h"
#include "formats/tflite/file.h"
#include "train/distributed/launcher.h"

namespace hr::train {
namespace {

constexpr int64_t kDefaultBatchSize = 32;

void check_not_negative(std::string_view name, double value) {
  if (!std::isfinite(value) || value < 0) fail<InputError>(name, " is ", value, ", but must be 0 or more");
}

void check_positive(std::string_view name, double value) {
  if (!std::isfinite(value) || value <= 0) fail<InputError>(name, " is ", value, ", but must be above 0");
}

void check_count(std::string_view name, std::optional<int64_t> count) {
  if (count && (*count < 1 || *count > INT64_MAX / 2))
    fail<InputError>(name, " is ", *count, ", but must be 1 or more");
}

template <class Kind>
void check_optimizer(const Kind& optimizer) {
  check_not_negative("lr", optimizer.lr);
  check_not_negative("weight_decay", optimizer.weight_decay);
  if constexpr (std::is_same_v<Kind, SGD>) {
    check_not_negative("momentum", optimizer.momentum);
  } else {
    for (const double beta : optimizer.betas) {
      if (!(beta >= 0 && beta < 1))
        fail<InputError>("a beta is ", beta, ", but must be at least 0 and below 1");
    }
    check_positive("eps", optimizer.eps);
  }
}

void check_settings(const Settings& settings) {
  std::visit([](const auto& optimizer) { check_optimizer(optimizer); }, *settings.optimizer);
  if (settings.reduction && settings.reduction != "mean" && !settings.sums_losses())
    fail<InputError>("reduction is ", quote(*settings.reduction), R"(, but must be "mean" or "sum")");
  check_count("batch_size", settings.batch_size);
  check_count("accumulate", settings.accumulate);
  check_count("classes", settings.classes);
  check_count("memory_budget", settings.memory_budget);
  if (settings.clip_norm) check_positive("clip_norm", *settings.clip_norm);
  if (settings.lora) {
    check_count("LoRA's rank", settings.lora->rank);
    check_positive("LoRA's alpha", settings.lora->alpha);
  }
  if (!settings.model.variables.empty() || settings.model.precision != Precision::kFloat32)
    fail<InputError>("a trainer takes no variables or precision");
}

void take_optimizer(Settings& settings, const Json& metadata) {
  // A field that the file leaves out reads as 0.
  const auto number = [&](const char* key, double fallback) {
    const double value = metadata.value(key, 0.0);
    return value > 0 ? value : fallback;
  };
  const double rate = number("learning_rate", 1e-3);
  if (metadata["optimizer"] == "sgd") {
    settings.optimizer = SGD{.lr = rate};
  } else if (metadata["optimizer"] == "adam") {
    settings.optimizer = Adam{.lr = rate,
                              .betas = {number("beta_1", 0.9), number("beta_2", 0.999)},
                              .eps = number("epsilon", 1e-7)};
    settings.adds_epsilon_before_correction = true;
  }
}

// The float32 arrays that these operators of the first subgraph read.
std::vector<std::string> weights_of_operators(const GraphDef& graph, const tflite::Subgraph& subgraph,
                                              const Json& operator_indices) {
  std::multimap<size_t, size_t> weights_by_tensor;
  for (size_t i = 0; i < graph.weights.size(); ++i) {
    const WeightDef& weight = graph.weights[i];
    const bool is_in_first_subgraph = weight.stored_as && weight.stored_as->first == 0;
    if (is_in_first_subgraph && weight.tensor.dtype() == DType::kFloat32 && !weight.tensor.shape().empty())
      weights_by_tensor.emplace(weight.stored_as->second, i);
  }
  std::vector<std::string> names;
  for (const size_t index : operator_indices) {
    if (index >= subgraph.operators.size())
      fail<ModelError>("its training metadata names operator ", index, ", which it lacks");
    std::set<size_t> weights;
    for (const auto tensor : subgraph.operators[index].inputs) {
      const auto [first, last] = weights_by_tensor.equal_range(static_cast<size_t>(tensor));
      for (auto entry = first; entry != last; ++entry) weights.insert(entry->second);
    }
    for (const size_t weight : weights) names.push_back(graph.weights[weight].name);
  }
  return names;
}

// Fills in what the user has left out from a circle file's training metadata.
void take_metadata(Settings& settings, const GraphDef& graph) {
  const tflite::File file({bytes_in(graph.flatbuffer->tensor)});
  const Json metadata = describe(file).value("training", Json());
  if (metadata.is_null()) return;

  if (!settings.optimizer) take_optimizer(settings, metadata);
  if (settings.loss.empty())
    settings.loss = {metadata["loss"] == "mean_squared_error" ? "mse" : "cross_entropy"};
  if (!settings.reduction && metadata["loss_reduction"] == "sum") {
    settings.reduction = "sum";
    settings.sums_sample_means = true;
  }
  if (!settings.batch_size && metadata["batch_size"] > 0)
    settings.batch_size = metadata["batch_size"].get<int64_t>();
  settings.epochs = std::max<int64_t>(metadata["epochs"].get<int64_t>(), 1);

  const bool has_chosen_weights =
      !std::holds_alternative<std::monostate>(settings.trainable) || settings.lora;
  if (!has_chosen_weights && !metadata["trainable_ops"].empty())
    settings.trainable = weights_of_operators(graph, file.subgraphs[0], metadata["trainable_ops"]);
}

// Where the launcher has bound this rank to cores of its own, the pool is no larger than those anyway.
int threads_per_rank(int local_ranks) {
  const int64_t cores =
      std::min<int64_t>(std::thread::hardware_concurrency(), cgroup_cores().value_or(INT32_MAX));
  return std::max(static_cast<int>(cores) / local_ranks, 1);
}

template <class Kind>
ir::Coefficients coefficients_of(const Kind& optimizer, double rate_factor, int64_t step) {
  ir::Coefficients coefficients = {.rate = optimizer.lr * rate_factor};
  if constexpr (std::is_same_v<Kind, AdamW>) {
    coefficients.keep = 1 - coefficients.rate * optimizer.weight_decay;
  } else {
    coefficients.penalty = optimizer.weight_decay;
  }
  if constexpr (std::is_same_v<Kind, SGD>) {
    coefficients.first_decay = optimizer.momentum;
  } else {
    const auto [beta1, beta2] = optimizer.betas;
    coefficients.first_decay = beta1;
    coefficients.first_share = 1 - beta1;
    coefficients.second_decay = beta2;
    coefficients.second_share = 1 - beta2;
    coefficients.rate /= 1 - std::pow(beta1, step + 1);
    coefficients.correction = 1 / std::sqrt(1 - std::pow(beta2, step + 1));
    coefficients.epsilon = optimizer.eps;
  }
  return coefficients;
}

}  // namespace

Settings::Settings(TrainerOptions given, const GraphDef& graph) : TrainerOptions(std::move(given)) {
  if (graph.flatbuffer) take_metadata(*this, graph);
  if (!optimizer) optimizer = Adam();
  if (!batch_size) batch_size = kDefaultBatchSize;
  check_settings(*this);

  const Launcher launcher = Launcher::of_process();
  if (distributed == true && launcher.name.empty())
    fail<InputError>(
        "distributed is true, but no MPI launcher has started this program; run it with mpirun -n 2");
  distributed = distributed.value_or(true) && launcher.ranks > 1;
  if (model.threads == 0) model.threads = graph.threads;
  if (model.threads == 0 && launcher.local_ranks > 1) model.threads = threads_per_rank(launcher.local_ranks);
}

size_t Settings::moment_count() const {
  if (const auto* sgd = std::get_if<SGD>(&*optimizer)) return sgd->momentum > 0 ? 1 : 0;
  return 2;
}

std::string Settings::optimizer_name() const {
  if (std::holds_alternative<AdamW>(*optimizer)) return "AdamW";
  if (std::holds_alternative<Adam>(*optimizer)) return "Adam";
  return moment_count() > 0 ? "SGD with momentum" : "SGD";
}

ir::Coefficients Settings::coefficients(int64_t step) const {
  const double factor = schedule ? schedule(step) : 1;
  check_not_negative("the schedule's factor", factor);
  ir::Coefficients result =
      std::visit([&](const auto& kind) { return coefficients_of(kind, factor, step); }, *optimizer);
  if (adds_epsilon_before_correction) result.epsilon *= result.correction;
  return result;
}

}  // namespace hr::train
