// Operations that make numbers from nothing but a seed.
#include <cmath>
#include <random>

#include "base/element.h"
#include "ir/reference/forms.h"

namespace hr::ir {

// SplitMix64's last step, which is short enough for each thread of a GPU to repeat.
static uint64_t mix_bits(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31);
}

std::array<uint32_t, 2> noise_keys(const Random& attrs, const uint32_t* entropy) {
  const uint64_t draw_and_nonce = (uint64_t{entropy[1]} << 32) | entropy[0];
  const uint64_t keys = mix_bits(mix_bits(attrs.seed + uint64_t{1}) ^ draw_and_nonce);
  return {static_cast<uint32_t>(keys), static_cast<uint32_t>(keys >> 32)};
}

namespace reference {
namespace {

void iota(const Node& node, Operands, void* out) {
  const Store<int64_t> write = storer<int64_t>(node.type.dtype);
  const int64_t size = node.type.size();
  for (int64_t i = 0; i < size; ++i) write(out, i, i);
}

// The first draw from a seed is NumPy's RandomState(seed).rand(), as in ONNX's reference.
class UniformSource {
 public:
  explicit UniformSource(uint32_t seed) : bits_(seed) {}

  double next() {
    poll_at(draws_);
    ++draws_;
    const uint64_t high_27_bits = bits_() >> 5;
    const uint64_t low_26_bits = bits_() >> 6;
    return static_cast<double>((high_27_bits << 26) | low_26_bits) * 0x1p-53;
  }

 private:
  std::mt19937 bits_;
  int64_t draws_ = 0;
};

// Marsaglia's polar method.
std::array<double, 2> two_normals(UniformSource& source) {
  for (;;) {
    const double x = 2 * source.next() - 1;
    const double y = 2 * source.next() - 1;
    const double square = x * x + y * y;
    if (square >= 1 || square == 0) continue;
    const double factor = std::sqrt(-2 * std::log(square) / square);
    return {y * factor, x * factor};
  }
}

void random(const Node& node, Operands in, void* out) {
  constexpr uint32_t kGoldenRatio = 0x9E3779B9;
  const auto& attrs = node.get<Random>();
  const uint32_t draw = elements<uint32_t>(in[0])[0];
  const uint32_t nonce = attrs.is_seeded ? 0 : elements<uint32_t>(in[0])[1];
  UniformSource source(attrs.seed + draw * kGoldenRatio + nonce);
  const std::span<double> numbers(static_cast<double*>(out), node.type.size());
  if (!attrs.normal) {
    for (double& number : numbers) number = source.next();
    return;
  }
  for (size_t i = 0; i < numbers.size(); i += 2) {
    const auto [first, second] = two_normals(source);
    numbers[i] = first;
    if (i + 1 < numbers.size()) numbers[i + 1] = second;
  }
}

void noise(const Node& node, Operands in, void* out) {
  const std::array<uint32_t, 2> keys = noise_keys(node.get<Random>(), elements<uint32_t>(in[0]));
  const int64_t size = node.type.size();
  for (int64_t i = 0; i < size; ++i) {
    uint32_t bits = static_cast<uint32_t>(i) * kNoiseFactors[0] + keys[0];
    bits = (bits ^ (bits >> 16)) * kNoiseFactors[1] + keys[1];
    bits = (bits ^ (bits >> 15)) * kNoiseFactors[2];
    static_cast<float*>(out)[i] = static_cast<float>(bits >> 8) * 0x1p-24F;
  }
}

}  // namespace

Form generator_form(Op op) {
  switch (op) {
    case Op::kIota: return iota;
    case Op::kRandom: return random;
    case Op::kNoise: return noise;
    default: return nullptr;
  }
}

}  // namespace reference
}  // namespace hr::ir
