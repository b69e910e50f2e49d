#include "values.h"

#include <nanobind/ndarray.h>

#include <algorithm>
#include <cstring>

#include "base/dtype_traits.h"
#include "headrace/error.h"
#include "snapshots.h"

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

// Nothing unless it is a packed, aligned array of numbers in this machine's byte order.
std::optional<Tensor> view_of(nb::handle value) {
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

class PythonPayload final : public Payload {
 public:
  explicit PythonPayload(nb::handle object)
      : object_(object.inc_ref().ptr()), is_text_(PyUnicode_Check(object_)), view_(view_of(object)) {}
  ~PythonPayload() override { release_later(object_); }
  PythonPayload(const PythonPayload&) = delete;
  PythonPayload& operator=(const PythonPayload&) = delete;

  nb::handle object() const { return object_; }

  const void* find(const std::type_info& type) const override {
    // A packed array is the usual case, and is read without the GIL.
    if (type == typeid(Tensor) && view_) return &*view_;
    const void* found = nullptr;
    if (type == typeid(Tensor) && !is_text_) with_gil([&] { found = converted(); });
    if (type == typeid(std::string) || type == typeid(int64_t) || type == typeid(double) ||
        type == typeid(Messages))
      with_gil([&] { found = native().empty() ? nullptr : native().payload()->find(type); });
    return found;
  }

  std::string type_name() const override { return std::string("a Python ") + Py_TYPE(object_)->tp_name; }

 private:
  const Tensor* converted() const {
    if (converted_) return converted_.get();
    try {
      // Converting may let go of the GIL, so another thread may have got there first.
      auto tensor = std::make_unique<Tensor>(to_tensor(object_, ""));
      if (!converted_) converted_ = std::move(tensor);
    } catch (const InputError&) {
      return nullptr;
    }
    return converted_.get();
  }

  // The inverse of `from_message`, for what has crossed between two C++ functions as Python's.
  const Message& native() const {
    if (!native_.empty()) return native_;
    Message made;
    int64_t number = 0;
    if (is_text_) made = to_bytes(object_);
    if (PyLong_CheckExact(object_) && nb::try_cast(nb::handle(object_), number)) made = Message::of(number);
    if (PyFloat_CheckExact(object_)) made = Message::of(PyFloat_AS_DOUBLE(object_));
    if (PyList_CheckExact(object_)) {
      Messages items;
      for (const nb::handle item : nb::handle(object_)) items.push_back(adopted(item));
      made = Message::of(std::move(items));
    }
    return native_.empty() ? native_ = made : native_;
  }

  PyObject* object_;
  bool is_text_;
  std::optional<Tensor> view_;
  mutable std::unique_ptr<Tensor> converted_;
  mutable Message native_;
};

// The types of the ml_dtypes package cross as unsigned integers.
nb::dlpack::dtype_code dlpack_code(DType dtype) {
  using Code = nb::dlpack::dtype_code;
  if (!is_numpy_type(dtype)) return Code::UInt;
  if (dtype == DType::kBool) return Code::Bool;
  if (is_float(dtype)) return Code::Float;
  return is_signed_integer(dtype) ? Code::Int : Code::UInt;
}

template <class T>
std::vector<T> list_of(nb::handle values, T (*convert)(nb::handle)) {
  std::vector<T> result;
  for (const nb::handle value : values) result.push_back(convert(value));
  return result;
}

template <class T>
T cast_to(nb::handle value) {
  return nb::cast<T>(value);
}

// `_arrays.to_attribute` has left only these kinds.
Attribute to_attribute(nb::handle value) {
  if (PyLong_Check(value.ptr())) return nb::cast<int64_t>(value);
  if (PyFloat_Check(value.ptr())) return nb::cast<double>(value);
  if (PyUnicode_Check(value.ptr())) return to_bytes(value);
  if (is_array(value)) return to_tensor(value, "an attribute").clone();
  const nb::object first = nb::len(value) > 0 ? nb::object(value[0]) : nb::object(nb::int_(0));
  if (PyLong_Check(first.ptr())) return list_of(value, cast_to<int64_t>);
  if (PyFloat_Check(first.ptr())) return list_of(value, cast_to<double>);
  return list_of(value, to_bytes);
}

nb::object from_attribute(int64_t value) { return nb::int_(value); }
nb::object from_attribute(double value) { return nb::float_(value); }
nb::object from_attribute(const std::string& value) { return to_str(value); }
nb::object from_attribute(const Tensor& value) { return to_array(value, false); }

template <class T>
nb::object from_attribute(const std::vector<T>& values) {
  nb::list list;
  for (const T& value : values) list.append(from_attribute(value));
  return list;
}

}  // namespace

bool is_array(nb::handle value) {
  static const nb::handle kType = nb::object(nb::module_::import_("numpy").attr("ndarray")).release();
  return PyObject_TypeCheck(value.ptr(), reinterpret_cast<PyTypeObject*>(kType.ptr())) != 0;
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
  if (std::optional<Tensor> view = view_of(value)) return std::move(*view);
  if (std::optional<Tensor> lent = device_tensor_in(value, role, false)) return std::move(*lent);
  const nb::object packed = from_package("_arrays", "to_packed")(value);
  if (std::optional<Tensor> view = view_of(packed)) return std::move(*view);
  if (!PyTuple_Check(packed.ptr())) throw InputError(role + " " + to_bytes(packed));
  const nb::object bits = packed[0];
  const Tensor plain = view_of(bits).value();
  return Tensor::view(dtype_named(to_bytes(nb::object(packed[1]))), plain.shape(), plain.data(), hold(bits));
}

Tensor to_writable_tensor(nb::handle buffer) {
  if (auto lent = is_array(buffer) ? std::nullopt : device_tensor_in(buffer, "a buffer", true))
    return std::move(*lent);
  const Tensor view = to_tensor(buffer, "a buffer");
  return Tensor::writable_view(view.dtype(), view.shape(), const_cast<void*>(view.data()), hold(buffer));
}

nb::object to_array(const Tensor& tensor, bool writable) {
  if (!tensor.is_on_host()) return from_device_tensor(tensor);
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
  return array.attr("view")(from_package("_arrays", "numpy_type")(to_str(name_of(tensor.dtype()))));
}

Datum to_datum(nb::handle value, bool is_sequence, const std::string& role) {
  if (value.is_none()) return {};
  if (!is_sequence || !(PyList_Check(value.ptr()) || PyTuple_Check(value.ptr())))
    return to_tensor(value, role);
  std::vector<Tensor> sequence;
  for (const nb::handle item : value) sequence.push_back(to_tensor(item, "an item of " + role));
  return sequence;
}

nb::object from_datum(const Datum& datum, bool writable) {
  if (const auto* tensor = std::get_if<Tensor>(&datum)) return to_array(*tensor, writable);
  if (std::holds_alternative<std::monostate>(datum)) return nb::none();
  nb::list list;
  for (const Tensor& item : std::get<std::vector<Tensor>>(datum)) list.append(to_array(item, writable));
  return list;
}

Message adopted(nb::handle value) {
  if (value.is_none()) return {};
  if (is_array(value)) value.attr("setflags")(false);
  return Message(std::make_shared<const PythonPayload>(value));
}

Message to_message(nb::handle value, Py_ssize_t held) {
  if (value.is_none()) return {};
  return Message(std::make_shared<const PythonPayload>(snapshot(value, held)));
}

nb::handle object_in(const Message& message) {
  const Payload* payload = message.payload();
  return payload != nullptr && typeid(*payload) == typeid(PythonPayload)
             ? static_cast<const PythonPayload*>(payload)->object()
             : nb::handle();
}

nb::object from_message(const Message& message) {
  if (message.empty()) return nb::none();
  if (const nb::handle object = object_in(message)) return nb::borrow(object);
  if (const auto* tensor = message.find<Tensor>()) return to_array(*tensor, false);
  if (const auto* text = message.find<std::string>()) return to_str(*text);
  if (const auto* number = message.find<int64_t>()) return nb::int_(*number);
  if (const auto* number = message.find<double>()) return nb::float_(*number);
  nb::list list;
  if (message.find<Messages>() == nullptr)
    throw InputError("Python cannot read " + message.payload()->type_name() +
                     "; emit tensors, strings, int64_t or double");
  for (const Message& part : message.as<Messages>()) list.append(from_message(part));
  return list;
}

std::string to_bytes(nb::handle text) {
  const nb::object bytes = nb::steal(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogateescape"));
  if (!bytes) throw nb::python_error();
  return {PyBytes_AS_STRING(bytes.ptr()), static_cast<size_t>(PyBytes_GET_SIZE(bytes.ptr()))};
}

Attributes to_attributes(const nb::dict& values) {
  const nb::object plain = from_package("_arrays", "to_attribute");
  Attributes attributes;
  for (const auto [name, value] : values) {
    if (!value.is_none()) attributes[to_bytes(name)] = to_attribute(plain(name, value));
  }
  return attributes;
}

nb::dict from_attributes(const Attributes& attributes) {
  nb::dict values;
  for (const auto& [name, attribute] : attributes)
    values[to_str(name)] = std::visit([](const auto& value) { return from_attribute(value); }, attribute);
  return values;
}

}  // namespace hr::python
