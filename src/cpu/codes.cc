// Requantising that follows no product, and tables of bytes.
#include "cpu/family.h"

namespace hr::cpu {
namespace {

std::optional<Kernel> compile_requantise(const Request& request) {
  const bool gives_bytes = request.node.op == ir::Op::kRequantise && size_of(request.node.type.dtype) == 1;
  return gives_bytes ? std::optional(Kernel()) : std::nullopt;
}

void launch_requantise(const Job& job) {
  // The kernel goes down the columns, so it gets a few rows at a time.
  constexpr int64_t kRows = 32;
  const int64_t columns = job.node.type.shape.back();
  const ir::Epilogue epilogue = {
      .rescale = {.to = job.node.type.dtype, .exact = job.node.get<ir::Requantising>()}};
  job.for_ranges(job.node.type.size() / columns, 2 * columns, [&](int64_t begin, int64_t end, std::byte*) {
    for (int64_t row = begin; row < end; row += kRows) {
      job.simd.rescale({job.in<int32_t>(0) + row * columns, std::min(kRows, end - row), columns, columns,
                        job.in(1), job.in(2), nullptr, false, job.out<uint8_t>() + row * columns, columns},
                       epilogue);
    }
  });
}

std::optional<Kernel> compile_lookup(const Request& request) {
  if (request.node.op != ir::Op::kLookup) return std::nullopt;
  Kernel kernel;
  for (size_t i = 1; i < request.node.inputs.size(); ++i) kernel.may_overwrite |= 1U << i;
  return kernel;
}

void launch_lookup(const Job& job) {
  const uint8_t *table = job.in<uint8_t>(0), *a = job.in<uint8_t>(1),
                *b = job.in<uint8_t>(job.inputs.size() - 1);
  uint8_t* const out = job.out<uint8_t>();
  job.for_ranges(job.node.type.size(), 1, [&](int64_t begin, int64_t end, std::byte*) {
    if (job.inputs.size() == 2) return job.simd.look_up(table, a + begin, end - begin, out + begin);
    job.simd.look_up_pairs(table, a + begin, b + begin, end - begin, out + begin);
  });
}

}  // namespace

const Family kRequantise = {"requantise", compile_requantise, launch_requantise};
const Family kLookup = {"lookup", compile_lookup, launch_lookup};

}  // namespace hr::cpu
