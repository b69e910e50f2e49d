// A TFLite or circle file as it is stored, with every index checked.
#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>

#include "formats/tflite/flat_table.h"
#include "graph/graph_def.h"

namespace hr::tflite {

/// A file's bytes, and what keeps them alive.
struct Contents {
  static Contents of_file(const std::shared_ptr<const FileBytes>& file);
  static Contents of_text(std::string bytes);

  std::string_view bytes;
  std::shared_ptr<const void> owner;
  /// If they are mapped.
  std::shared_ptr<const FileBytes> file = {};
};

struct TensorInfo {
  enum Kind : uint8_t { kNumbers, kComplex, kResource };

  /// Scales on wider integers only say how a bias was made.
  bool is_quantised() const { return spec.quantisation && size_of(spec.dtype) <= 2; }

  TensorSpec spec;
  /// With 1 for an unknown size.
  Shape shape;
  Kind kind = kNumbers;
  bool is_variable = false;
  bool has_shape_signature = false;
  /// Dense, with a byte for each element of fewer bits.
  std::optional<WeightDef> constant;
  /// If not empty, what Headrace cannot represent.
  std::string problem;
};

struct Operator {
  static constexpr int64_t kLeftOut = -1;

  /// A builtin's name, such as "CONV_2D", or a custom operator's own.
  std::string name;
  bool is_custom = false;
  std::vector<int64_t> inputs, outputs, intermediates;
  /// Those of the schema's second union are numbered from 256.
  int options_tag = 0;
  FlatTable options;
  std::string_view custom_options;
};

struct Subgraph {
  std::vector<TensorInfo> tensors;
  std::vector<int64_t> inputs, outputs;
  std::vector<Operator> operators;
};

struct Signature {
  std::string key;
  size_t subgraph = 0;
  /// By tensor index.
  std::multimap<int64_t, std::string> inputs, outputs;
};

struct File {
  /// Throws ModelError.
  explicit File(Contents stored);
  static bool recognises(std::string_view bytes);

  /// An empty key means the first subgraph, under its tensors' own names. Throws InputError.
  Signature signature(const std::string& key) const;
  const Subgraph& subgraph(int64_t index) const;
  std::string_view buffer(uint32_t index) const;

  Contents contents;
  bool is_circle;
  std::string description;
  std::vector<std::string_view> buffers;
  std::vector<Subgraph> subgraphs;
  std::vector<Signature> signatures;
  std::vector<std::pair<std::string, std::string_view>> metadata;
};

TensorInfo read_tensor(const File& file, const FlatTable& table);
std::string builtin_name(int32_t code, bool is_circle);
/// The entries of a FlexBuffers map, or else the bytes as `options`.
Attributes custom_attributes(std::string_view options);
/// What `headrace inspect` shows, with the training metadata.
nlohmann::ordered_json describe(const File& file);

}  // namespace hr::tflite
