// Fine-tuning a model's weights.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "headrace/data.h"
#include "headrace/export.h"
#include "headrace/function.h"
#include "headrace/model.h"

namespace hr {

namespace train {
class Session;
}

// The optimizers have PyTorch's formulas and defaults.
struct SGD {
  double lr = 1e-3;
  double momentum = 0;
  double weight_decay = 0;
};

struct Adam {
  double lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0;
};

/// Its decay shrinks the weights, instead of adding to their gradients.
struct AdamW {
  double lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 1e-2;
};

using Optimizer = std::variant<SGD, Adam, AdamW>;

/// A factor on the learning rate. It rises to 1 over `warmup` updates, and reaches `final` after `steps`
/// updates in all.
struct HR_API Schedule {
  /// "linear" or "cosine". "step" multiplies by `final` after every `steps`, and "constant" only warms up.
  std::string kind = "constant";
  int64_t steps = 0;
  int64_t warmup = 0;
  double final = 0;

  /// The first update is number 0. Throws InputError if a field is wrong.
  double operator()(int64_t step) const;
};

/// Adds alpha / rank times the product of two thin matrices to chosen weights, and trains only those.
struct LoRA {
  /// Names of matrix products or their weights, with `*` patterns.
  std::vector<std::string> targets = {"*"};
  int64_t rank = 8;
  double alpha = 8;
};

/// "mse", "cross_entropy", "binary_cross_entropy", or a graph from a prediction and its target.
using Loss = std::variant<std::string, Graph>;

/// What is not given comes from a circle file's training metadata, if it has any.
struct TrainerOptions {
  /// One for all outputs, or one for each. By default, cross-entropy for integer targets or a closing
  /// Softmax, binary cross-entropy for targets of 0 and 1 after a closing Sigmoid, and otherwise "mse".
  std::vector<Loss> loss = {};
  /// "mean" by default, or "sum".
  std::optional<std::string> reduction = {};
  /// Adam by default.
  std::optional<Optimizer> optimizer = {};
  /// The last so many operators that have weights, or names of nodes and weights with `*` patterns. By
  /// default all, unless there is a `lora`. Constants, such as masks, are trained only if they are named.
  std::variant<std::monostate, int64_t, std::vector<std::string>> trainable = {};
  /// The samples in each rank's batch. 32 by default.
  std::optional<int64_t> batch_size = {};
  uint64_t seed = 0;
  /// A Schedule, or any other function from the number of an update to a factor on the rate.
  std::function<double(int64_t step)> schedule = {};
  /// Gradients are scaled down so that the norm of all of them together is at most this.
  std::optional<double> clip_norm = {};
  /// The number of batches whose gradients are added up for one update.
  int64_t accumulate = 1;
  /// A new last layer with this many outputs. It replaces a closing product, or else is added.
  std::optional<int64_t> classes = {};
  std::optional<LoRA> lora = {};
  /// Bytes of working memory for a step. It is met by recomputing activations instead of keeping them.
  std::optional<int64_t> memory_budget = {};
  /// Its variables and precision do not apply, and are refused.
  ModelOptions model = {};
  /// Whether the ranks that `mpirun` or its like has started train one model together. By default they do.
  std::optional<bool> distributed = {};
};

/// "loss", and "accuracy" where there are classes.
using Metrics = std::map<std::string, double>;
/// For each epoch: "loss", and the validation's metrics with "val_" in front.
using History = std::vector<Metrics>;

struct FitOptions {
  /// How many more epochs to train; one that was left halfway counts as the first. 1 by default.
  std::optional<int64_t> epochs = {};
  /// The share of the samples to hold out, or other data.
  std::variant<double, std::pair<Samples, Samples>, DataSource> validation = 0.0;
  /// A stream's batches are always taken in the order in which they come.
  bool shuffle = true;
  /// Leaves out a last batch that is short.
  bool drop_last = false;
  /// Stops after this many epochs that did not lower the loss, and goes back to the best one's weights.
  std::optional<int64_t> patience = {};
  /// Shows a progress bar and each epoch's metrics on standard error.
  bool shows_progress = false;
  /// Turns a batch of the samples into the model's inputs.
  std::function<std::vector<Tensor>(std::vector<Tensor> batch)> prepare = {};
  /// Either may use the trainer, such as to save it, and ends `fit` by giving true.
  std::function<bool(double loss)> on_step = {};
  std::function<bool(const Metrics& metrics)> on_epoch = {};
  /// Varies the inputs of each batch that is trained on, after `prepare`. Validation does not use it.
  std::function<std::vector<Tensor>(std::vector<Tensor> batch)> augment = {};
};

/// Copies refer to the same trainer. Calls from several threads are serialised. Bad data throws InputError
/// before any weight changes. Under `mpirun`, all ranks call the constructor, `step`, `fit` and `restore`
/// together, and only rank 0 writes files.
class HR_API Trainer {
 public:
  explicit Trainer(const std::filesystem::path& path, const TrainerOptions& options = {});
  explicit Trainer(const Graph& graph, const TrainerOptions& options = {});

  const std::vector<TensorSpec>& inputs() const;
  const std::vector<TensorSpec>& outputs() const;

  /// Compiles now what the first step would. By default, for the batch size and the declared shapes.
  ModelSummary compile(const NamedShapes& shapes = {}) const;
  /// Trains on one batch, and returns its loss before the update. Throws Error if the loss or the
  /// update is not finite. A step that throws has changed nothing.
  double step(const Samples& x, const Samples& y) const;
  History fit(const Samples& x, const Samples& y, const FitOptions& options = {}) const;
  /// A folder's class names and image options go into checkpoints and exports. A stream's batch is checked
  /// only when it comes.
  History fit(const DataSource& data, const FitOptions& options = {}) const;
  /// With fixed statistics and no dropout, a batch at a time.
  Metrics evaluate(const Samples& x, const Samples& y) const;
  Metrics evaluate(const DataSource& data) const;
  /// The trainable weights' gradients, as the next step would see them. It changes nothing.
  NamedTensors gradients(const Samples& x, const Samples& y) const;
  /// Copies of all weights and running statistics, frozen ones too, under the file's names and in its layout.
  NamedTensors weights() const;

  /// A safetensors file with all that training changes. A failure leaves an older file whole.
  void save(const std::filesystem::path& path) const;
  void restore(const std::filesystem::path& path) const;
  /// An inference model: ONNX if the name ends in .onnx, and otherwise in the source's format. What
  /// `description` gives takes the place of what the trainer knows.
  void export_model(const std::filesystem::path& path, const DataDescription& description = {}) const;
  /// Throws the InputError that exporting under this name would, before there is any work to lose.
  void check_export(const std::filesystem::path& path) const;

  /// For a pipeline's node, which takes a batch of each input and then of the targets, and gives the loss.
  FunctionPp as_function() const;
  /// From the model's file, the last folder that it trained on, or a checkpoint.
  DataDescription description() const;
  /// Adds what arrays do not tell, such as the classes' names, for checkpoints and exports to keep.
  void describe(const DataDescription& description) const;
  ModelStats stats() const;
  int64_t batch_size() const;
  /// It includes the epochs of a checkpoint that was restored.
  int64_t epochs_done() const;
  /// Its place among the ranks that train together, and their number: 0 and 1 if it trains alone.
  int rank() const;
  int ranks() const;

 private:
  std::shared_ptr<train::Session> session_;
};

}  // namespace hr
