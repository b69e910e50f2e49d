// Making a model smaller and faster, and measuring what that costs.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "headrace/export.h"
#include "headrace/graph.h"
#include "headrace/trainer.h"

namespace hr {

struct QuantizeOptions {
  /// Typical inputs, as for `Trainer::fit`. Some calibrate, and others measure the result. Without them, it
  /// is measured on made-up inputs.
  std::optional<Samples> data = {};
  /// "static", which needs `data`, "dynamic" or "weights". By default it follows from the model and the data.
  std::optional<std::string> mode = {};
  /// 8, or for "weights" 4.
  int bits = 8;
  /// The right answers to `data`, for one output.
  std::optional<Samples> labels = {};
  /// The share of the accuracy that may be lost, or without labels of the agreement with the source.
  std::optional<double> max_drop = {};
  /// Turns a batch of `data` into the model's inputs.
  std::function<std::vector<Tensor>(std::vector<Tensor> batch)> prepare = {};
  /// On standard error.
  bool shows_progress = false;
  /// In place of `data` and `labels`. Of a stream, a random choice of at most 4096 samples is kept.
  std::optional<DataSource> data_source = {};
};

struct QuantizedLayer {
  std::string name;
  /// Its operator, such as "Conv".
  std::string op;
  int64_t weights = 0;
  /// "int8" computes in integers. "int8 weights" and "int4 weights" only store them. "float" does neither.
  std::string form;
  /// Whether it computes in floats where the mode computes in integers, or is not quantised at all.
  bool kept_in_float = false;
  /// Why it has more precision than was asked for. Empty if it has not.
  std::string reason;
  /// The relative error that quantising it alone puts in its result, or would have put there.
  double error = 0;
};

struct HR_API QuantizeReport {
  std::string mode;
  int bits = 8;
  int64_t source_bytes = 0;
  int64_t output_bytes = 0;
  /// The output's size over the source's.
  double size_ratio = 1;

  /// The samples that set ranges and scales, and the others, on which all that follows was measured.
  int64_t calibration_samples = 0;
  int64_t measured_samples = 0;
  bool has_made_up_samples = false;
  /// These three are absent if there was no data, and no made-up input fitted the model.
  std::optional<double> speedup;
  /// The outputs' distance from the source's, relative to their size.
  std::optional<double> error;
  /// The share of top classes that are the source's if `compares_classes`, and else 1 less the squared error.
  std::optional<double> agreement;
  bool compares_classes = false;
  /// With labels: the share of right classes, or for other targets that of their variance which is explained.
  std::optional<double> source_accuracy;
  std::optional<double> accuracy;

  /// Why the figures may flatter the result. They are logged too.
  std::vector<std::string> warnings;
  /// In the model's order.
  std::vector<QuantizedLayer> layers;

  /// The figures and the worst layers, as text.
  std::string table() const;
  /// Writes a web page with the figures, a plot and all layers.
  void save(const std::filesystem::path& path) const;
};

/// Writes an ONNX file. Layers keep more precision until the result is close to the source. Throws InputError
/// on bad data or options, and ModelError if the model cannot be quantised; nothing is written then.
HR_API QuantizeReport quantize(const std::filesystem::path& source, const std::filesystem::path& output,
                               const QuantizeOptions& options = {});
HR_API QuantizeReport quantize(const Graph& source, const std::filesystem::path& output,
                               const QuantizeOptions& options = {});

}  // namespace hr
