#include "passes/magnitude.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/element.h"
#include "base/file.h"
#include "base/interrupt.h"

namespace hr::ir {

double largest_magnitude(const Tensor& tensor) {
  constexpr int64_t kBlock = 1024;
  constexpr int32_t kInfinityBits = 0x7F800000;
  const size_t element_bytes = size_of(tensor.dtype());
  // Without their sign, the bits of floats are in the order of their magnitudes, and NaN is above all.
  int32_t largest = 0;
  for (int64_t first = 0; first < tensor.size(); first += kBlock) {
    const int64_t count = std::min(kBlock, tensor.size() - first);
    // A file's bytes may be misaligned, and blocks of one size are what the compiler vectorises.
    alignas(double) std::byte copied[kBlock * sizeof(double)];
    std::memcpy(copied, static_cast<const std::byte*>(tensor.data()) + first * element_bytes,
                count * element_bytes);
    float values[kBlock];
    convert(tensor.dtype(), copied, DType::kFloat32, values, count);
    std::fill(values + count, values + kBlock, 0.0F);
    for (const float value : values) largest = std::max(largest, std::bit_cast<int32_t>(value) & INT32_MAX);
    poll_after(count);
  }
  return std::bit_cast<float>(std::min(largest, kInfinityBits));
}

namespace {

double literal_magnitude(const Literal& literal) {
  if (literal.magnitude && *literal.magnitude) return **literal.magnitude;
  // A file that has changed must not be read. The compile cache may still hold the weight as an earlier
  // process scaled it, so the rewrite goes ahead. If it does not, constant folding reports the change.
  if (literal.file != nullptr && literal.file->has_changed()) return 0;
  const double found = largest_magnitude(literal.tensor);
  if (literal.file != nullptr) literal.file->release_pages(literal.tensor.data(), literal.tensor.byte_size());
  if (literal.magnitude) *literal.magnitude = found;
  return found;
}

/// Bounds a large constant by what it is made from, so that it need not be computed.
class MagnitudeSearch {
 public:
  explicit MagnitudeSearch(const Builder& b) : b_(b) {}

  bool is_known() const { return is_known_; }

  double bound(Value value) {
    const Node& node = b_.node(value);
    if (!node.is_constant || !may_visit()) return give_up();
    if (node.op == Op::kConstant) return literal_magnitude(node.get<Literal>());
    switch (node.op) {
      case Op::kCast:
        return is_integer(b_.dtype(node.inputs[0])) ? bound_of_integers(node) : bound(node.inputs[0]);
      case Op::kMul: return product_of_bounds(node);
      case Op::kAdd:
      case Op::kSub: return bound(node.inputs[0]) + bound(node.inputs[1]);
      case Op::kConcat:
      case Op::kPad: return largest_of_operands(node);
      case Op::kReshape:
      case Op::kBroadcast:
      case Op::kTranspose:
      case Op::kSlice:
      case Op::kGather: return bound(node.inputs[0]);
      default: return is_cheap_to_compute(value) ? largest_magnitude(b_.contents(value)) : give_up();
    }
  }

 private:
  // The search is cut short in a large expression.
  bool may_visit() {
    --visits_left_;
    return visits_left_ >= 0;
  }

  double give_up() {
    is_known_ = false;
    return INFINITY;
  }

  double bound_of_integers(const Node& cast) const {
    const auto [least, greatest] = range_of(b_.dtype(cast.inputs[0]));
    return std::max(-least, greatest);
  }

  double product_of_bounds(const Node& node) {
    const double product = bound(node.inputs[0]) * bound(node.inputs[1]);
    return std::isnan(product) ? INFINITY : product;
  }

  double largest_of_operands(const Node& node) {
    double largest = 0;
    for (const Value input : node.inputs) largest = std::max(largest, bound(input));
    return largest;
  }

  // Such as the quotient of a batch norm.
  bool is_cheap_to_compute(Value value) {
    constexpr int64_t kMaxEvaluatedElements = 1 << 14;
    const Node& node = b_.node(value);
    const auto* literal = node.attrs.get_if<Literal>();
    if (!may_visit() || node.type.size() > kMaxEvaluatedElements) return false;
    if (literal != nullptr) return literal->file == nullptr;
    return std::ranges::all_of(node.inputs, [&](Value input) { return is_cheap_to_compute(input); });
  }

  const Builder& b_;
  int visits_left_ = 64;
  bool is_known_ = true;
};

}  // namespace

std::optional<double> magnitude_bound(const Builder& b, Value value) {
  MagnitudeSearch search(b);
  const double bound = search.bound(value);
  return search.is_known() ? std::optional(bound) : std::nullopt;
}

bool is_moderate(double factor) {
  const double magnitude = std::abs(factor);
  return magnitude == 0 || (magnitude >= 0x1p-40 && magnitude <= 0x1p12);
}

bool may_hold_outlier(const Builder& b, Value weights) {
  return magnitude_bound(b, weights).value_or(0) > 0x1p16;
}

}  // namespace hr::ir
