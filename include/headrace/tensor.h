#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "headrace/export.h"

namespace hr {

/// Types of fewer than 8 bits take a byte for each element, and use its low bits.
enum class DType : uint8_t {
  kFloat32,
  kFloat64,
  kFloat16,
  kBFloat16,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUInt8,
  kUInt16,
  kUInt32,
  kUInt64,
  kBool,
  kInt4,
  kUInt4,
  kInt2,
  kUInt2,
  kFloat8E4M3FN,
  kFloat8E4M3FNUZ,
  kFloat8E5M2,
  kFloat8E5M2FNUZ,
  kFloat8E8M0,
  kFloat6E2M3,
  kFloat6E3M2,
  kFloat4E2M1,
  /// The elements are std::string objects, which hold UTF-8. Only `values` and `mutable_values` reach them.
  kString,
  /// Internal: inside a run, a string is a number.
  kStringId,
};

/// NumPy's name for the type, such as "float32".
HR_API std::string_view name_of(DType dtype);
/// The type with that name. Throws InputError if there is none.
HR_API DType dtype_named(std::string_view name);
HR_API size_t size_of(DType dtype);

template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, bool>) {
    return DType::kBool;
  } else if constexpr (std::is_same_v<T, float>) {
    return DType::kFloat32;
  } else if constexpr (std::is_same_v<T, double>) {
    return DType::kFloat64;
  } else if constexpr (std::is_same_v<T, std::string>) {
    return DType::kString;
  } else {
    static_assert(std::is_integral_v<T>, "tensors hold bool, float, double, integers or std::string");
    constexpr DType kSigned[] = {DType::kInt8, DType::kInt16, DType::kInt32, DType::kInt64};
    constexpr DType kUnsigned[] = {DType::kUInt8, DType::kUInt16, DType::kUInt32, DType::kUInt64};
    constexpr size_t kLogOfSize = sizeof(T) == 8 ? 3 : sizeof(T) / 2;
    return std::is_signed_v<T> ? kSigned[kLogOfSize] : kUnsigned[kLogOfSize];
  }
}

using Shape = std::vector<int64_t>;

class DeviceMemory;

/// A dense row-major array. Copies of a Tensor share its memory; `clone` copies the elements.
class HR_API Tensor {
 public:
  /// A float32 tensor of shape [0].
  Tensor() = default;

  /// The elements are not initialised, apart from strings, which are empty.
  static Tensor empty(DType dtype, Shape shape);
  static Tensor zeros(DType dtype, Shape shape);

  /// Copies `values`, which must fill `shape`.
  template <class T>
  static Tensor of(const std::vector<T>& values, Shape shape) {
    Tensor tensor = empty(dtype_of<T>(), std::move(shape));
    tensor.expect_size(values.size());
    std::copy(values.begin(), values.end(), static_cast<T*>(tensor.data_));
    return tensor;
  }
  template <class T>
  static Tensor of(const std::vector<T>& values) {
    return of(values, {static_cast<int64_t>(values.size())});
  }
  template <class T>
  static Tensor scalar(T value) {
    return of(std::vector<T>{value}, {});
  }

  /// A read-only tensor over the caller's memory, which `owner` (or else the caller) keeps alive.
  static Tensor view(DType dtype, Shape shape, const void* data, std::shared_ptr<const void> owner = {});

  /// The same, for memory that may be written.
  static Tensor writable_view(DType dtype, Shape shape, void* data, std::shared_ptr<const void> owner = {});

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int64_t size() const { return size_; }
  size_t byte_size() const { return static_cast<size_t>(size_) * size_of(dtype_); }

  /// Throws InputError unless it is on the host, as does all else that reads or writes elements.
  const void* data() const {
    if (device_ != nullptr || dtype_ == DType::kString) refuse_access();
    return data_;
  }
  /// Throws InputError on a read-only tensor.
  void* mutable_data();

  /// The elements. Throws InputError if `T` is not their type.
  template <class T>
  std::span<const T> values() const {
    expect_dtype(dtype_of<T>());
    expect_host();
    return {static_cast<const T*>(data_), static_cast<size_t>(size_)};
  }
  template <class T>
  std::span<T> mutable_values() {
    expect_dtype(dtype_of<T>());
    expect_writable();
    expect_host();
    return {static_cast<T*>(data_), static_cast<size_t>(size_)};
  }

  /// "cpu", or another of `devices()`.
  std::string_view device() const;
  bool is_on_host() const { return device_ == nullptr; }
  /// Where it starts in its device's memory.
  const void* address() const { return data_; }
  /// A copy on that device, or itself if it is there already.
  Tensor to(std::string_view device) const;
  /// For a view that was made over a device's memory: the same, known to be on that device.
  Tensor located_on(std::string_view device) const;

  Tensor clone() const;
  /// The same memory under another shape.
  Tensor reshaped(Shape shape) const;
  /// The same memory, which cannot be written through the result.
  Tensor read_only() const;

 private:
  friend class DeviceMemory;
  friend struct TensorAccess;
  void expect_host() const {
    if (device_ != nullptr) refuse_access();
  }
  [[noreturn]] void refuse_access() const;
  void expect_writable() const;
  void expect_dtype(DType dtype) const;
  void expect_size(size_t size) const;

  DType dtype_ = DType::kFloat32;
  bool writable_ = true;
  Shape shape_ = {0};
  int64_t size_ = 0;
  void* data_ = nullptr;
  std::shared_ptr<const void> owner_;
  DeviceMemory* device_ = nullptr;
};

/// A map, or a sequence of maps that all have the same keys, such as the probabilities of a classifier.
struct Map {
  /// [n], of int64 or strings.
  Tensor keys;
  /// [n] for one map, and [maps, n] for a sequence.
  Tensor values;
};

/// Whatever ONNX can pass around: nothing (an empty optional), a tensor, a sequence of tensors, or maps.
using Datum = std::variant<std::monostate, Tensor, std::vector<Tensor>, Map>;

/// One axis of a declared shape: a size, or an unknown size that may have a name.
struct Dim {
  Dim() = default;
  Dim(int64_t size) : size(size < 0 ? std::nullopt : std::optional(size)) {}
  Dim(int size) : Dim(int64_t{size}) {}
  Dim(std::string name) : name(std::move(name)) {}
  Dim(const char* name) : name(name) {}
  bool operator==(const Dim&) const = default;

  std::optional<int64_t> size;
  std::string name;
};

/// A quantised value q stands for (q - zero point) * scale.
struct Quantisation {
  /// One of each, or one for each place along `axis`.
  std::vector<float> scales;
  std::vector<int64_t> zero_points;
  int64_t axis = 0;
  bool operator==(const Quantisation&) const = default;
};

/// What a model declares about one of its inputs or outputs.
struct TensorSpec {
  std::string name;
  DType dtype = DType::kFloat32;
  /// Absent where not even the rank is declared.
  std::optional<std::vector<Dim>> shape;
  /// Then `dtype` and `shape` describe each of its tensors.
  bool is_sequence = false;
  bool is_optional = false;
  /// Only TFLite and circle files declare one.
  std::optional<Quantisation> quantisation = {};
  /// Set for a map, or for a sequence of maps. `dtype` is then that of the values.
  std::optional<DType> key_dtype = {};
};

}  // namespace hr
