#include <bit>
#include <numeric>

#include "cpu/harness.h"

namespace hr::cpu {
namespace {

void expect_cast_matches(const Tensor& x, DType to) {
  TestBuilder b;
  const ir::Value y = b.cast(b.next_input(x.shape(), x.dtype()), to);
  expect_matches(std::move(b).finish({y}), {x}, "formula", 0);
}

TEST(Float16, EveryValueWidensExactly) {
  // The odd size leaves a partial vector.
  Tensor halves = Tensor::empty(DType::kFloat16, {(1 << 16) + 3});
  auto* const bits = static_cast<uint16_t*>(halves.mutable_data());
  std::iota(bits, bits + halves.size(), uint16_t{0});
  expect_cast_matches(halves, DType::kFloat32);
}

TEST(Float16, RoundsTiesAndTheirNeighboursAtEveryExponent) {
  std::vector<uint32_t> patterns = {std::bit_cast<uint32_t>(65519.996F)};
  for (uint32_t sign_and_exponent = 0; sign_and_exponent < 512; ++sign_and_exponent) {
    // A denormal half keeps fewer bits, so a tie may be at any of them.
    for (uint32_t tie = 1U << 12; tie <= 1U << 23; tie *= 2) {
      for (const uint32_t fraction : {tie - 1, tie, tie + 1, 3 * tie, (1U << 23) - tie})
        patterns.push_back(sign_and_exponent << 23 | fraction % (1U << 23));
    }
  }
  Tensor floats = Tensor::empty(DType::kFloat32, {std::ssize(patterns)});
  std::memcpy(floats.mutable_data(), patterns.data(), floats.byte_size());
  expect_cast_matches(floats, DType::kFloat16);
}

}  // namespace
}  // namespace hr::cpu
