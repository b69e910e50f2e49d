#include "engine/run/buffers.h"

#include <cstdint>
#include <string>

#include "base/device_memory.h"
#include "base/fail.h"

namespace hr {

bool overlap(const Tensor& a, const Tensor& b) {
  if (a.size() == 0 || b.size() == 0) return false;
  const auto a_start = reinterpret_cast<uintptr_t>(a.address());
  const auto b_start = reinterpret_cast<uintptr_t>(b.address());
  return a_start < b_start + b.byte_size() && b_start < a_start + a.byte_size();
}

void check_buffers(const GraphDef& graph, std::span<Tensor> buffers) {
  const std::vector<TensorSpec>& specs = graph.outputs;
  if (buffers.size() != specs.size()) {
    fail<InputError>("the model has ", count_of(specs.size(), "output"), ", but got ",
                     count_of(buffers.size(), "buffer"));
  }
  for (size_t i = 0; i < buffers.size(); ++i) {
    // It throws for a tensor that cannot be written.
    writable_address(buffers[i]);
    for (size_t earlier = 0; earlier < i; ++earlier) {
      if (!overlap(buffers[i], buffers[earlier])) continue;
      fail<InputError>("the buffers for outputs ", quote(specs[earlier].name), " and ", quote(specs[i].name),
                       " overlap");
    }
  }
}

void check_buffers_fit(const GraphDef& graph, std::span<const Tensor> buffers,
                       std::span<const Datum> results) {
  for (size_t i = 0; i < buffers.size(); ++i) {
    const Tensor& buffer = buffers[i];
    const auto* result = std::get_if<Tensor>(&results[i]);
    if (result != nullptr && result->dtype() == buffer.dtype() && result->shape() == buffer.shape()) continue;
    const std::string found =
        result != nullptr ? join(result->dtype(), " ", result->shape()) : "not a tensor";
    fail<InputError>("output ", quote(graph.outputs[i].name), " is ", found, ", but its buffer is ",
                     buffer.dtype(), " ", buffer.shape());
  }
}

}  // namespace hr
