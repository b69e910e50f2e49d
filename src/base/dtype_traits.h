// What each element type is. Ask here: the order of DType means nothing.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/enum_table.h"
#include "headrace/tensor.h"

namespace hr {

enum class DTypeKind : uint8_t { kFloat, kSigned, kUnsigned, kBool, kString };

struct DTypeTraits {
  /// As NumPy, or the ml_dtypes package, spells it.
  std::string_view name;
  DTypeKind kind;
  /// In a file. In memory each element takes at least a byte.
  int bits;
  /// Its number in ONNX's TensorProto.DataType.
  int32_t onnx_code;
  /// Values are kept in it, but are cast to a wider type for any arithmetic.
  bool is_storage_only = false;
};

// A type without a row does not compile.
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wswitch"
constexpr std::optional<DTypeTraits> dtype_row(DType dtype) {
  using enum DTypeKind;
  using Row = DTypeTraits;
  constexpr bool kStorageOnly = true;
  switch (dtype) {
    case DType::kFloat32: return Row{"float32", kFloat, 32, 1};
    case DType::kFloat64: return Row{"float64", kFloat, 64, 11};
    case DType::kFloat16: return Row{"float16", kFloat, 16, 10};
    case DType::kBFloat16: return Row{"bfloat16", kFloat, 16, 16};
    case DType::kInt8: return Row{"int8", kSigned, 8, 3};
    case DType::kInt16: return Row{"int16", kSigned, 16, 5};
    case DType::kInt32: return Row{"int32", kSigned, 32, 6};
    case DType::kInt64: return Row{"int64", kSigned, 64, 7};
    case DType::kUInt8: return Row{"uint8", kUnsigned, 8, 2};
    case DType::kUInt16: return Row{"uint16", kUnsigned, 16, 4};
    case DType::kUInt32: return Row{"uint32", kUnsigned, 32, 12};
    case DType::kUInt64: return Row{"uint64", kUnsigned, 64, 13};
    case DType::kBool: return Row{"bool", kBool, 8, 9};
    case DType::kInt4: return Row{"int4", kSigned, 4, 22, kStorageOnly};
    case DType::kUInt4: return Row{"uint4", kUnsigned, 4, 21, kStorageOnly};
    case DType::kInt2: return Row{"int2", kSigned, 2, 26, kStorageOnly};
    case DType::kUInt2: return Row{"uint2", kUnsigned, 2, 25, kStorageOnly};
    case DType::kFloat8E4M3FN: return Row{"float8_e4m3fn", kFloat, 8, 17, kStorageOnly};
    case DType::kFloat8E4M3FNUZ: return Row{"float8_e4m3fnuz", kFloat, 8, 18, kStorageOnly};
    case DType::kFloat8E5M2: return Row{"float8_e5m2", kFloat, 8, 19, kStorageOnly};
    case DType::kFloat8E5M2FNUZ: return Row{"float8_e5m2fnuz", kFloat, 8, 20, kStorageOnly};
    case DType::kFloat8E8M0: return Row{"float8_e8m0fnu", kFloat, 8, 24, kStorageOnly};
    case DType::kFloat6E2M3: return Row{"float6_e2m3fn", kFloat, 6, 27, kStorageOnly};
    case DType::kFloat6E3M2: return Row{"float6_e3m2fn", kFloat, 6, 28, kStorageOnly};
    case DType::kFloat4E2M1: return Row{"float4_e2m1fn", kFloat, 4, 23, kStorageOnly};
    case DType::kString: return Row{"string", kString, 8 * sizeof(std::string), 8, kStorageOnly};
    case DType::kStringId: return Row{"string", kString, 64, 8, kStorageOnly};
  }
  return std::nullopt;
}
#pragma GCC diagnostic pop

inline constexpr EnumTable<DType, dtype_row> kDTypeTable;

constexpr const DTypeTraits& traits(DType dtype) { return kDTypeTable[dtype]; }
constexpr auto all_dtypes() { return kDTypeTable.keys(); }

constexpr int bits_of(DType dtype) { return traits(dtype).bits; }
constexpr bool is_float(DType dtype) { return traits(dtype).kind == DTypeKind::kFloat; }
/// float16 and bfloat16.
constexpr bool is_half(DType dtype) { return is_float(dtype) && traits(dtype).bits == 16; }
/// Floats of 8 bits or fewer.
constexpr bool is_tiny_float(DType dtype) { return is_float(dtype) && traits(dtype).is_storage_only; }
constexpr bool is_string(DType dtype) { return traits(dtype).kind == DTypeKind::kString; }

/// The type that a value which is declared as `dtype` has inside a run, and the reverse.
constexpr DType type_in_run(DType dtype) { return is_string(dtype) ? DType::kStringId : dtype; }
constexpr DType type_for_caller(DType dtype) { return is_string(dtype) ? DType::kString : dtype; }

// The predicates below leave out the types that only serve as storage.

constexpr bool is_arithmetic_float(DType dtype) { return is_float(dtype) && !traits(dtype).is_storage_only; }

constexpr bool is_signed_integer(DType dtype) {
  return traits(dtype).kind == DTypeKind::kSigned && !traits(dtype).is_storage_only;
}

constexpr bool is_unsigned_integer(DType dtype) {
  return traits(dtype).kind == DTypeKind::kUnsigned && !traits(dtype).is_storage_only;
}

constexpr bool is_integer(DType dtype) { return is_signed_integer(dtype) || is_unsigned_integer(dtype); }

/// Whether NumPy has it without the ml_dtypes package.
constexpr bool is_numpy_type(DType dtype) {
  return !traits(dtype).is_storage_only && dtype != DType::kBFloat16;
}

}  // namespace hr
