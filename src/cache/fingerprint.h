// What a model and the engine are, by their contents.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <tuple>

#include "base/hash.h"
#include "graph/graph_def.h"

namespace hr::cache {

struct Fingerprint {
  /// All that compiling reads, apart from the values of the weights.
  Digest graph;
  /// The values of the weights.
  Digest weights;
  /// A key for each weight, by the address of its tensor's data and its type.
  std::map<std::tuple<const void*, DType, Shape>, Digest> keys;
  /// The mapped files that the weights lie in.
  std::set<std::shared_ptr<const FileBytes>> files;

  Digest key_of(const Tensor& weight) const {
    return keys.at({weight.data(), weight.dtype(), weight.shape()});
  }
};

/// Reads every weight. Throws ModelError if their file has changed.
Fingerprint fingerprint_of(const GraphDef& graph, int threads);

/// The linker's hash of this library's code, or nothing if it was linked without one.
std::string build_id();

}  // namespace hr::cache
