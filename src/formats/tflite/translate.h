// From TFLite and circle files to the source form.
#pragma once

#include <deque>

#include "formats/tflite/file.h"

namespace hr::tflite {

/// An input or an output of one of a package's models, by its position among its subgraph's.
struct Port {
  size_t model = 0, subgraph = 0, position = 0;
  auto operator<=>(const Port&) const = default;
};

struct Wiring {
  std::vector<Port> inputs, outputs;
  /// For each other input, the output that feeds it.
  std::map<Port, Port> sources;
};

/// Both throw ModelError. What Headrace lacks is listed in the result instead.
GraphDef translate(const File& file, const Signature& signature);
GraphDef translate(const std::deque<File>& files, const Wiring& wiring);

}  // namespace hr::tflite
