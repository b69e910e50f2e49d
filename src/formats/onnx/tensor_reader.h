#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "formats/onnx/external_data.h"
#include "graph/graph_def.h"

namespace hr::onnx {

/// Reads TensorProtos, wherever they keep their data.
class TensorReader {
 public:
  /// For a model that is only in memory.
  TensorReader() = default;
  TensorReader(std::shared_ptr<const FileBytes> model, ExternalData& data)
      : model_(std::move(model)), data_(&data) {}

  /// A tensor of an unknown element type is noted in `unsupported` and comes back empty.
  WeightDef read(std::string_view message, std::vector<std::string>& unsupported);

  /// The same, but large tensors of 2-bit and 4-bit integers stay packed.
  WeightDef read_initializer(std::string_view message, std::vector<std::string>& unsupported);

  /// As `read`, for a SparseTensorProto, which is made dense.
  WeightDef read_sparse(std::string_view message, std::vector<std::string>& unsupported);

 private:
  struct StoredBytes {
    std::string_view bytes;
    /// Null for a model that is only in memory.
    std::shared_ptr<const FileBytes> file;
  };
  using Entries = std::map<std::string, std::string>;
  StoredBytes find_external_bytes(const Entries& entries, size_t size);

  std::shared_ptr<const FileBytes> model_;
  ExternalData* data_ = nullptr;
};

}  // namespace hr::onnx
