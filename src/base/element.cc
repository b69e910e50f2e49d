#include "base/element.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/fail.h"
#include "base/stored_types.h"

namespace hr {
namespace {

using stored::Specials;
using stored::TinyFloat;
using stored::TinyInteger;

template <class To, class From>
To cast(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_class_v<From>) {
    return cast<To>(value.value());
  } else if constexpr (std::is_class_v<To>) {
    return To(static_cast<std::conditional_t<std::is_same_v<From, float>, float, double>>(value));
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
    case DType::kFloat16: return function(stored::Half<10>{});
    case DType::kBFloat16: return function(stored::Half<7>{});
    case DType::kInt8: return function(int8_t{});
    case DType::kInt16: return function(int16_t{});
    case DType::kInt32: return function(int32_t{});
    case DType::kStringId:
    case DType::kInt64: return function(int64_t{});
    case DType::kUInt8: return function(uint8_t{});
    case DType::kUInt16: return function(uint16_t{});
    case DType::kUInt32: return function(uint32_t{});
    case DType::kUInt64: return function(uint64_t{});
    case DType::kInt4: return function(TinyInteger<4, true>{});
    case DType::kUInt4: return function(TinyInteger<4, false>{});
    case DType::kInt2: return function(TinyInteger<2, true>{});
    case DType::kUInt2: return function(TinyInteger<2, false>{});
    case DType::kFloat8E4M3FN: return function(TinyFloat<8, 3, 7, Specials::kAllOnesIsNan>{});
    case DType::kFloat8E4M3FNUZ: return function(TinyFloat<8, 3, 8, Specials::kMinusZeroIsNan>{});
    case DType::kFloat8E5M2: return function(TinyFloat<8, 2, 15, Specials::kIeee>{});
    case DType::kFloat8E5M2FNUZ: return function(TinyFloat<8, 2, 16, Specials::kMinusZeroIsNan>{});
    case DType::kFloat8E8M0: return function(stored::PowerOfTwo{});
    case DType::kFloat6E2M3: return function(TinyFloat<6, 3, 1, Specials::kNone>{});
    case DType::kFloat6E3M2: return function(TinyFloat<6, 2, 3, Specials::kNone>{});
    case DType::kFloat4E2M1: return function(TinyFloat<4, 1, 1, Specials::kNone>{});
    case DType::kString: fail<InputError>("strings were given where numbers are needed");
    case DType::kBool: break;
  }
  return function(stored::Boolean{});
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

// One loop, which the compiler can vectorise.
template <class From, class To>
void convert_all(const void* source, void* target, int64_t count) {
  if constexpr (std::is_same_v<From, float> && std::is_integral_v<To>) {
    // Processors convert vectors of floats only to int32, so that is the way if all values fit.
    int outliers = 0;
    for (int64_t i = 0; i < count; ++i) outliers |= !(std::abs(load<float, float>(source, i)) < 0x1p31F);
    if (outliers == 0) {
      for (int64_t i = 0; i < count; ++i)
        store<int32_t, To>(target, i, static_cast<int32_t>(load<float, float>(source, i)));
      return;
    }
  }
  for (int64_t i = 0; i < count; ++i) store<To, To>(target, i, load<To, From>(source, i));
}

// Kernels compute in `Common`, so conversions to and from it are hot. Says whether this was one.
template <class Common>
bool try_convert_with(DType from, const void* source, DType to, void* target, int64_t count) {
  if (to == dtype_of<Common>()) {
    with_stored_type(from, [&]<class From>(From) { convert_all<From, Common>(source, target, count); });
  } else if (from == dtype_of<Common>()) {
    with_stored_type(to, [&]<class To>(To) { convert_all<Common, To>(source, target, count); });
  }
  return to == dtype_of<Common>() || from == dtype_of<Common>();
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
  if (try_convert_with<float>(from, source, to, target, count)) return;
  if (try_convert_with<int64_t>(from, source, to, target, count)) return;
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

std::pair<double, double> range_of(DType dtype) {
  return with_stored_type(dtype, [&]<class Stored>(Stored) -> std::pair<double, double> {
    if constexpr (std::is_arithmetic_v<Stored>) {
      return {static_cast<double>(std::numeric_limits<Stored>::lowest()),
              static_cast<double>(std::numeric_limits<Stored>::max())};
    } else {
      constexpr uint32_t kPatterns = 1U << (8 * sizeof(Stored));
      double least = INFINITY;
      double greatest = -INFINITY;
      for (uint32_t bits = 0; bits < kPatterns; ++bits) {
        const double value = load<double, Stored>(&bits, 0);
        if (!std::isfinite(value)) continue;
        least = std::min(least, value);
        greatest = std::max(greatest, value);
      }
      return {least, greatest};
    }
  });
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
