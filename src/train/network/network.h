#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/hash.h"
#include "graph/graph_def.h"
#include "graph/graph_index.h"
#include "headrace/trainer.h"
#include "train/network/lora.h"

namespace hr::train {

/// What training changes: a weight, or a batch norm's running statistic. Half precision is held as float32.
struct Parameter {
  std::string name;
  Tensor value;
  bool is_statistic = false;
};

/// A model with its trainable weights chosen. It has its own copy of them all.
class Network {
 public:
  /// Throws InputError or ModelError.
  Network(GraphDef graph, const TrainerOptions& options);

  /// The graph that an export is made from.
  const GraphDef& model() const { return model_; }
  /// With the parameters as further inputs, LoRA's nodes, and variables fixed at their initial values.
  const GraphDef& graph_to_compile() const { return to_compile_; }
  /// The first `trained_count()` are weights, and the rest are statistics.
  std::vector<Parameter>& parameters() { return parameters_; }
  const std::vector<Parameter>& parameters() const { return parameters_; }
  size_t trained_count() const { return trained_count_; }
  /// The parameters and the frozen weights, with LoRA's matrices merged in. They are not copies.
  NamedTensors weights() const;

  /// The buffers and literals that the file stores like weights, and that are not trained.
  const std::set<std::string>& constants() const { return constants_; }
  /// A sentence that tells the user which those are.
  std::string describe_constants(size_t most_names) const;
  /// The value of one of those, in the type that a parameter would have.
  Tensor constant(const std::string& name) const;
  /// A checkpoint may give constants other values than the file's.
  NamedTensors changed_constants() const;
  /// These constants get these values, and the others the file's. Plans made before hold the old ones.
  void change_constants(const NamedTensors& values);

  /// A digest of the operators and of the weights that training leaves alone. Checkpoints hold it, so it
  /// must not depend on how a file is translated.
  Digest identity() const;
  /// The same, if training changed exactly these tensors.
  Digest identity_without(const NameSet& changing) const;
  /// A digest of the scales and the bytes of quantised weights, which those leave out. Nothing if there are
  /// none.
  std::optional<Digest> quantised_identity() const;

  /// Throws InputError if the name asks for a format that the model cannot have.
  void check_export(const std::filesystem::path& path) const;
  void export_to(const std::filesystem::path& path, const DataDescription& description) const;

 private:
  void make_parameters(const Names& trained);
  void make_parameter(GraphIndex& index, const std::string& name, bool is_statistic);
  /// Those that differ from the file's, in the file's types.
  std::vector<WeightDef> changed_weights() const;

  GraphDef model_;
  /// The position of each of `model_`'s weights.
  std::unordered_map<std::string, size_t> weight_positions_;
  GraphDef to_compile_;
  std::vector<Parameter> parameters_;
  NameSet parameter_names_;
  size_t trained_count_ = 0;
  std::vector<LoraAdapter> adapters_;
  /// All that `weights()` gives, trained or not.
  NameSet weight_names_;
  std::set<std::string> constants_;
  /// The file's values of the constants that have been changed.
  NamedTensors original_constants_;
  /// The stored shapes that a new head has changed.
  Names changed_shapes_;
};

}  // namespace hr::train
