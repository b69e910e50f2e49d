#include "values.h"

#include <nanobind/ndarray.h>

#include <cstring>
#include <memory>
#include <utility>
#include <vector>

#include "base/dtype_traits.h"
#include "headrace/error.h"

namespace hr::python {
namespace {

constexpr const char* kOwnerName = "headrace.Tensor";

std::optional<DType> integer_type(DTypeKind kind, Py_ssize_t size) {
  for (const DType dtype : all_dtypes()) {
    if (traits(dtype).kind == kind && traits(dtype).bits == 8 * size) return dtype;
  }
  return std::nullopt;
}

std::optional<DType> dtype_of_format(std::string_view format, Py_ssize_t size) {
  if (format.size() != 1) return std::nullopt;
  if (std::strchr("bhilq", format[0]) != nullptr) return integer_type(DTypeKind::kSigned, size);
  if (std::strchr("BHILQ", format[0]) != nullptr) return integer_type(DTypeKind::kUnsigned, size);
  switch (format[0]) {
    case 'f': return DType::kFloat32;
    case 'd': return DType::kFloat64;
    case 'e': return DType::kFloat16;
    case '?': return DType::kBool;
    default: return std::nullopt;
  }
}

// The types of the ml_dtypes package cross as unsigned integers.
nb::dlpack::dtype_code dlpack_code(DType dtype) {
  using Code = nb::dlpack::dtype_code;
  if (!is_numpy_type(dtype)) return Code::UInt;
  if (dtype == DType::kBool) return Code::Bool;
  if (is_float(dtype)) return Code::Float;
  return is_signed_integer(dtype) ? Code::Int : Code::UInt;
}

}  // namespace

bool is_array(nb::handle value) {
  static const nb::handle kType = nb::object(nb::module_::import_("numpy").attr("ndarray")).release();
  return PyObject_TypeCheck(value.ptr(), reinterpret_cast<PyTypeObject*>(kType.ptr())) != 0;
}

std::optional<Tensor> packed_view_of(nb::handle value) {
  Py_buffer buffer;
  if (!is_array(value) || PyObject_GetBuffer(value.ptr(), &buffer, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  const std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> release(&buffer, PyBuffer_Release);
  const std::optional<DType> dtype = dtype_of_format(buffer.format, buffer.itemsize);
  if (!dtype) return std::nullopt;
  return Tensor::view(*dtype, Shape(buffer.shape, buffer.shape + buffer.ndim), buffer.buf, hold(value));
}

nb::dlpack::dtype dlpack_type(DType dtype) {
  return {static_cast<uint8_t>(dlpack_code(dtype)), static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

nb::capsule owner_of(const Tensor& tensor) {
  return {new Tensor(tensor), kOwnerName, [](void* held) noexcept {
            delete static_cast<Tensor*>(held);
            collect();
          }};
}

Tensor to_tensor(nb::handle value, const std::string& role) {
  if (std::optional<Tensor> view = packed_view_of(value)) return std::move(*view);
  if (std::optional<Tensor> on_device = device_tensor_in(value, role, /*writable=*/false))
    return std::move(*on_device);
  const nb::object packed = from_package("_base.arrays", "to_packed")(value);
  if (std::optional<Tensor> view = packed_view_of(packed)) return std::move(*view);
  // Otherwise it is the reason why there is no array, or the bits and the name of a type that NumPy lacks.
  if (!PyTuple_Check(packed.ptr())) throw InputError(role + " " + to_bytes(packed));
  const nb::object bits = packed[0];
  const Tensor plain = packed_view_of(bits).value();
  return Tensor::view(dtype_named(to_bytes(nb::object(packed[1]))), plain.shape(), plain.data(), hold(bits));
}

Tensor to_any_tensor(nb::handle value, const std::string& role) {
  if (std::optional<Tensor> view = packed_view_of(value)) return std::move(*view);
  if (std::optional<Tensor> strings = to_string_tensor(value, role)) return std::move(*strings);
  return to_tensor(value, role);
}

Tensor to_writable_tensor(nb::handle buffer) {
  if (!is_array(buffer)) {
    std::optional<Tensor> on_device = device_tensor_in(buffer, "a buffer", /*writable=*/true);
    if (on_device) return std::move(*on_device);
  }
  const Tensor view = to_tensor(buffer, "a buffer");
  return Tensor::writable_view(view.dtype(), view.shape(), const_cast<void*>(view.data()), hold(buffer));
}

nb::object to_array(const Tensor& tensor, bool writable) {
  if (!tensor.is_on_host()) return from_device_tensor(tensor);
  if (tensor.dtype() == DType::kString) {
    nb::object strings = from_string_tensor(tensor);
    if (!writable) strings.attr("setflags")(/*write=*/false);
    return strings;
  }
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  const nb::dlpack::dtype dtype = dlpack_type(tensor.dtype());
  const nb::capsule owner = owner_of(tensor);
  // An empty tensor may have no address, which NumPy would take as a request to allocate.
  void* data = const_cast<void*>(tensor.data() != nullptr ? tensor.data() : kOwnerName);
  const auto wrap = [&]<class... Access>(Access...) -> nb::object {
    return nb::ndarray<nb::numpy, Access...>(data, shape.size(), shape.data(), owner, nullptr, dtype).cast();
  };
  nb::object array = writable ? wrap() : wrap(nb::ro());
  if (is_numpy_type(tensor.dtype())) return array;
  return array.attr("view")(from_package("_base.arrays", "numpy_type")(to_str(name_of(tensor.dtype()))));
}

Datum to_datum(nb::handle value, bool is_sequence, const std::string& role) {
  if (value.is_none()) return {};
  if (is_map(value)) return to_map(value, role);
  if (!is_sequence || !(PyList_Check(value.ptr()) || PyTuple_Check(value.ptr())))
    return to_any_tensor(value, role);
  std::vector<Tensor> sequence;
  for (const nb::handle item : value) sequence.push_back(to_any_tensor(item, "an item of " + role));
  return sequence;
}

nb::object from_datum(const Datum& datum, bool writable) {
  if (const auto* tensor = std::get_if<Tensor>(&datum)) return to_array(*tensor, writable);
  if (const auto* map = std::get_if<Map>(&datum)) return from_map(*map);
  if (std::holds_alternative<std::monostate>(datum)) return nb::none();
  nb::list list;
  for (const Tensor& item : std::get<std::vector<Tensor>>(datum)) list.append(to_array(item, writable));
  return list;
}

std::string to_bytes(nb::handle text) {
  const nb::object bytes = nb::steal(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogateescape"));
  if (!bytes) throw nb::python_error();
  return contents_of_bytes(bytes);
}

}  // namespace hr::python
