// A TFLite or circle file as it is stored, with every index checked.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "formats/tflite/flat_table.h"
#include "graph/graph_def.h"

namespace hr::tflite {

/// A file's bytes, and what keeps them alive.
struct Contents {
  static Contents of_file(const std::shared_ptr<const FileBytes>& file);
  static Contents of_text(std::string bytes);

  std::string_view bytes;
  std::shared_ptr<const void> owner;
  /// The file that they are mapped from, if any.
  std::shared_ptr<const FileBytes> file = {};
};

struct TensorInfo {
  enum Kind : uint8_t { kNumbers, kComplex, kResource };

  /// Scales on wider integers only say how a bias was made.
  bool is_quantised() const { return spec.quantisation && size_of(spec.dtype) <= 2; }
  bool is_quantised_to_bytes() const { return spec.quantisation && size_of(spec.dtype) == 1; }
  bool is_quantised_per_channel() const { return spec.quantisation && spec.quantisation->scales.size() > 1; }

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
  /// The schema has two unions of options. The tags of the second are numbered from here.
  static constexpr int kSecondUnion = 256;

  /// A builtin's name, such as "CONV_2D", or a custom operator's own.
  std::string name;
  bool is_custom = false;
  std::vector<int64_t> inputs, outputs, intermediates;
  int options_tag = 0;
  FlatTable options;
  std::string_view custom_options;
};

struct Subgraph {
  std::vector<TensorInfo> tensors;
  std::vector<int64_t> inputs, outputs;
  std::vector<Operator> operators;
};

/// A named way into the model: a subgraph, with names for its inputs and outputs.
struct Signature {
  /// By tensor index.
  using Names = std::multimap<int64_t, std::string>;

  std::string key;
  size_t subgraph = 0;
  Names inputs, outputs;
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

/// Whether an offset points to data after the flatbuffer. The schema lets 0 and 1 stand for none.
inline bool is_data_offset(uint64_t offset) { return offset > 1; }

TensorInfo read_tensor(const File& file, const FlatTable& table);
std::string builtin_name(int32_t code, bool is_circle);
/// The entries of a FlexBuffers map, or else the bytes as `options`.
Attributes custom_attributes(std::string_view options);
/// What `headrace inspect` shows, with the training metadata.
nlohmann::ordered_json describe(const File& file);

}  // namespace hr::tflite
