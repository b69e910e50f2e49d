// From TFLite and circle files to the source form.
#pragma once

#include <cstddef>
#include <deque>
#include <map>
#include <vector>

#include "formats/tflite/file.h"

namespace hr::tflite {

/// An input or an output of one of a package's models, by its position among its subgraph's.
struct Port {
  size_t model = 0;
  size_t subgraph = 0;
  size_t position = 0;

  auto operator<=>(const Port&) const = default;
};

/// How a package joins its models.
struct Wiring {
  /// Those of the package as a whole.
  std::vector<Port> inputs, outputs;
  /// For each other input, the output that feeds it.
  std::map<Port, Port> sources;
};

/// Both throw ModelError on a damaged model. What Headrace merely lacks is listed in the result's
/// `unsupported`.
GraphDef translate(const File& file, const Signature& signature);
GraphDef translate(const std::deque<File>& files, const Wiring& wiring);

}  // namespace hr::tflite
