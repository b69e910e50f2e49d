#pragma once

#include "base/hash.h"
#include "train/additions.h"
#include "train/settings.h"

namespace hr::train {

/// What training changes: a weight, or a batch norm's statistic. Half precision is held as float32.
struct Parameter {
  std::string name;
  Tensor value;
  bool is_statistic = false;
};

/// A model with its trainable weights chosen. It has its own copy of them all.
class Network {
 public:
  /// Throws InputError or ModelError.
  Network(GraphDef graph, const Settings& settings);

  const GraphDef& model() const { return model_; }
  /// The weights come before the statistics.
  std::vector<Parameter>& parameters() { return parameters_; }
  size_t trained_count() const { return trained_count_; }
  /// With the parameters as further inputs, and variables fixed at their initial values.
  const GraphDef& graph_to_compile() const { return to_compile_; }

  NamedTensors weights() const;

  /// The buffers and literals that the file stores like weights, and that are not trained.
  const std::set<std::string>& constants() const { return constants_; }
  /// Tells the user which those are.
  std::string note_on_constants(size_t most_names) const;
  /// One of those, in the type that a parameter would have.
  Tensor constant(const std::string& name) const;
  NamedTensors changed_constants() const;
  /// These constants get these values, and the others the file's. Plans made before hold the old ones.
  void change_constants(const NamedTensors& values);

  /// Of what training leaves alone. It is stored, so it must not depend on how a file is translated.
  Digest identity() const;
  Digest identity_without(const std::set<std::string>& left_out) const;
  /// Throws InputError if the name asks for a format that it cannot have.
  bool exports_as_onnx(const std::filesystem::path& path) const;
  void export_to(const std::filesystem::path& path) const;

 private:
  void take_parameter(const std::string& name, bool is_statistic);
  /// Those that differ from the file's, as the file stores them.
  std::vector<WeightDef> changed_weights() const;

  GraphDef model_, to_compile_;
  std::vector<Parameter> parameters_;
  size_t trained_count_ = 0;
  std::vector<Adapter> adapters_;
  std::set<std::string> weight_names_, constants_;
  /// The file's values of those that have been changed.
  NamedTensors original_constants_;
  Names resized_;
};

}  // namespace hr::train
