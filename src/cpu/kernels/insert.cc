// Copies the parts of a concatenation that no convolution has written in place.
#include <cstring>

#include "cpu/kernels/family.h"

namespace hr::cpu {
namespace {

std::optional<Kernel> compile_insert(const KernelRequest& request) {
  if (request.node.op != ir::Op::kInsert) return std::nullopt;
  return Kernel{.may_overwrite = 1};
}

void launch_insert(const KernelJob& job) {
  job.start_from(0);
  const auto& parts = job.node.get<ir::Insertion>().parts;
  const auto size = static_cast<int64_t>(size_of(job.node.type.dtype));
  const int64_t channels = job.node.type.shape.back();
  const int64_t pixel_cost = channels * size / kFloatBytes / 2;
  job.for_ranges(job.node.type.size() / channels, pixel_cost, [&](int64_t begin, int64_t end, std::byte*) {
    for (size_t i = 0; i < parts.size(); ++i) {
      const auto& [from, to] = parts[i];
      const ir::Operand& source = job.inputs[i + 1];
      const int64_t source_channels = source.type->shape.back();
      for (int64_t pixel = begin; pixel < end; ++pixel) {
        std::memcpy(job.out<std::byte>() + (pixel * channels + to) * size,
                    bytes_of(source.data) + (pixel * source_channels + from.first) * size, from.count * size);
      }
    }
  });
}

}  // namespace

const Family kInsert = {"insert", compile_insert, launch_insert};

}  // namespace hr::cpu
