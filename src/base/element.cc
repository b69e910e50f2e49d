#include "base/element.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace hr {
namespace {

// A 16-bit IEEE-style float with the given number of fraction bits.
template <int kFractionBits>
struct SmallFloat {
  static constexpr int kBias = (1 << (14 - kFractionBits)) - 1;
  static constexpr int kOne = 1 << kFractionBits;
  static constexpr int kInfinity = 0x8000 - kOne;

  SmallFloat() = default;
  explicit SmallFloat(double value) {
    const double size = std::abs(value);
    int magnitude = std::isnan(value) ? kInfinity | kOne / 2 : kInfinity;
    if (std::isfinite(value)) {
      // A fraction that rounds up to the next power of two carries into the exponent by itself.
      const int exponent = size == 0 ? 1 - kBias : std::max(std::ilogb(size), 1 - kBias);
      const auto units = static_cast<int>(std::nearbyint(std::ldexp(size, kFractionBits - exponent)));
      magnitude = std::min((exponent + kBias - 1) * kOne + units, kInfinity);
    }
    bits = static_cast<uint16_t>(magnitude | (std::signbit(value) ? 0x8000 : 0));
  }

  float value() const {
    const int32_t magnitude = bits & 0x7FFF, moved = magnitude << (23 - kFractionBits);
    float size =
        std::bit_cast<float>(magnitude >= kInfinity ? moved | 0x7F800000 : moved + ((127 - kBias) << 23));
    if (kBias < 127 && magnitude < kOne) size = static_cast<float>(magnitude) * 0x1p-24F;
    return bits == magnitude ? size : -size;
  }

  uint16_t bits;
};

// Files may hold any non-zero byte for true, which C++'s bool may not.
struct Boolean {
  Boolean() = default;
  explicit Boolean(double value) : byte(value != 0 ? 1 : 0) {}
  int64_t value() const { return byte != 0 ? 1 : 0; }
  uint8_t byte;
};

template <class To, class From>
To cast(From value) {
  if constexpr (std::is_class_v<From>) {
    return cast<To>(value.value());
  } else if constexpr (std::is_class_v<To>) {
    return To(static_cast<double>(value));
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    if (std::isnan(value)) return 0;
    if (value >= 0x1p63) {
      const bool fits = std::is_same_v<To, uint64_t> && value < 0x1p64;
      return fits ? static_cast<To>(value) : std::numeric_limits<To>::max();
    }
    return value < -0x1p63 ? std::numeric_limits<To>::min() : static_cast<To>(static_cast<int64_t>(value));
  } else {
    return static_cast<To>(value);
  }
}

template <class Function>
auto with_stored_type(DType dtype, Function function) {
  switch (dtype) {
    case DType::kFloat32: return function(float{});
    case DType::kFloat64: return function(double{});
    case DType::kFloat16: return function(SmallFloat<10>{});
    case DType::kBFloat16: return function(SmallFloat<7>{});
    case DType::kInt8: return function(int8_t{});
    case DType::kInt16: return function(int16_t{});
    case DType::kInt32: return function(int32_t{});
    case DType::kInt64: return function(int64_t{});
    case DType::kUInt8: return function(uint8_t{});
    case DType::kUInt16: return function(uint16_t{});
    case DType::kUInt32: return function(uint32_t{});
    case DType::kUInt64: return function(uint64_t{});
    case DType::kBool: break;
  }
  return function(Boolean{});
}

template <class Wide, class Stored>
Wide load(const void* data, int64_t index) {
  Stored stored;
  std::memcpy(&stored, static_cast<const std::byte*>(data) + index * sizeof(Stored), sizeof(Stored));
  return cast<Wide>(stored);
}

template <class Wide, class Stored>
void store(void* data, int64_t index, Wide value) {
  const auto stored = cast<Stored>(value);
  std::memcpy(static_cast<std::byte*>(data) + index * sizeof(Stored), &stored, sizeof(Stored));
}

// On x86-64 and arm64 a long double holds every element type exactly.
long double exact_value(DType dtype, const void* data, int64_t index) {
  return with_wide_type(dtype,
                        [&]<class Wide>(Wide) -> long double { return loader<Wide>(dtype)(data, index); });
}

}  // namespace

template <class Wide>
Load<Wide> loader(DType dtype) {
  return with_stored_type(dtype, []<class Stored>(Stored) -> Load<Wide> { return load<Wide, Stored>; });
}

template <class Wide>
Store<Wide> storer(DType dtype) {
  return with_stored_type(dtype, []<class Stored>(Stored) -> Store<Wide> { return store<Wide, Stored>; });
}

template Load<double> loader(DType);
template Load<int64_t> loader(DType);
template Load<uint64_t> loader(DType);
template Store<double> storer(DType);
template Store<int64_t> storer(DType);
template Store<uint64_t> storer(DType);

void convert(DType from, const void* source, DType to, void* target, int64_t count) {
  if (to == DType::kFloat32) {  // The hot case, as one loop that the compiler can vectorise.
    return with_stored_type(from, [&]<class Stored>(Stored) {
      for (int64_t i = 0; i < count; ++i) store<float, float>(target, i, load<float, Stored>(source, i));
    });
  }
  with_wide_type(from, [&]<class Wide>(Wide) {
    const Load<Wide> read = loader<Wide>(from);
    const Store<Wide> write = storer<Wide>(to);
    for (int64_t i = 0; i < count; ++i) write(target, i, read(source, i));
  });
}

Tensor convert(const Tensor& tensor, DType to) {
  Tensor result = Tensor::empty(to, tensor.shape());
  convert(tensor.dtype(), tensor.data(), to, result.mutable_data(), tensor.size());
  return result;
}

Tensor scalar_of(DType dtype, double value) {
  Tensor result = Tensor::empty(dtype, {});
  storer<double>(dtype)(result.mutable_data(), 0, value);
  return result;
}

int64_t first_inexact(const Tensor& tensor, DType to) {
  const Tensor converted = convert(tensor, to);
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const long double before = exact_value(tensor.dtype(), tensor.data(), i);
    const long double after = exact_value(to, converted.data(), i);
    if (before != after && !(std::isnan(before) && std::isnan(after))) return i;
  }
  return -1;
}

}  // namespace hr
