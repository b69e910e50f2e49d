// The part of values.h for arrays of strings, and for maps.
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "headrace/error.h"
#include "values.h"

namespace hr::python {
namespace {

// The elements of a packed NumPy array of objects.
class ObjectBuffer {
 public:
  ObjectBuffer(nb::handle array, int access) {
    if (PyObject_GetBuffer(array.ptr(), &buffer_, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT | access) != 0)
      throw nb::python_error();
  }
  ~ObjectBuffer() { PyBuffer_Release(&buffer_); }
  ObjectBuffer(const ObjectBuffer&) = delete;
  ObjectBuffer& operator=(const ObjectBuffer&) = delete;

  Shape shape() const { return {buffer_.shape, buffer_.shape + buffer_.ndim}; }
  PyObject*& operator[](int64_t index) const { return static_cast<PyObject**>(buffer_.buf)[index]; }

 private:
  Py_buffer buffer_ = {};
};

std::string utf8_of(PyObject* text, const std::string& role, int64_t place) {
  try {
    return to_bytes(text);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_UnicodeEncodeError)) throw;
    throw InputError(role + " has half of a surrogate pair in the string at place " + std::to_string(place));
  }
}

Tensor from_object_array(nb::handle array, const std::string& role) {
  const ObjectBuffer items(array, PyBUF_SIMPLE);
  Tensor tensor = Tensor::empty(DType::kString, items.shape());
  const std::span<std::string> strings = tensor.mutable_values<std::string>();
  for (int64_t i = 0; i < tensor.size(); ++i) {
    PyObject* const item = items[i] != nullptr ? items[i] : Py_None;
    if (PyUnicode_Check(item)) {
      strings[i] = utf8_of(item, role, i);
    } else if (PyBytes_Check(item)) {
      strings[i] = contents_of_bytes(item);
    } else {
      throw InputError(
          role + " must hold floats, integers or bools, or only strings, but is an array of object with a " +
          type_name_of(item) + " at place " + std::to_string(i));
    }
  }
  return tensor;
}

std::vector<nb::object> elements_as_objects(const Tensor& tensor) {
  std::vector<nb::object> objects;
  objects.reserve(tensor.size());
  if (tensor.dtype() == DType::kFloat32) {
    for (const float value : tensor.values<float>()) objects.push_back(nb::float_(value));
  } else if (tensor.dtype() == DType::kInt64) {
    for (const int64_t value : tensor.values<int64_t>()) objects.push_back(nb::int_(value));
  } else if (tensor.dtype() == DType::kString) {
    for (const std::string& value : tensor.values<std::string>()) objects.push_back(to_str(value));
  } else {
    const nb::object list = to_array(tensor.reshaped({tensor.size()}), /*writable=*/false).attr("tolist")();
    for (const nb::handle value : list) objects.push_back(nb::borrow(value));
  }
  return objects;
}

}  // namespace

std::optional<Tensor> to_string_tensor(nb::handle value, const std::string& role) {
  static const nb::handle kToObjects = nb::object(from_package("_base.arrays", "to_text_array")).release();
  const nb::object array = kToObjects(value);
  if (array.is_none()) return std::nullopt;
  return from_object_array(array, role);
}

nb::object from_string_tensor(const Tensor& tensor) {
  static const nb::handle kEmpty = nb::object(nb::module_::import_("numpy").attr("empty")).release();
  nb::list shape;
  for (const int64_t size : tensor.shape()) shape.append(size);
  nb::object array = kEmpty(shape, nb::handle(reinterpret_cast<PyObject*>(&PyBaseObject_Type)));
  const ObjectBuffer items(array, PyBUF_WRITABLE);
  const std::span<const std::string> strings = tensor.values<std::string>();
  for (int64_t i = 0; i < tensor.size(); ++i)
    Py_XDECREF(std::exchange(items[i], to_str(strings[i]).release().ptr()));
  return array;
}

bool is_map(nb::handle value) {
  const bool is_list = PyList_Check(value.ptr()) && PyList_Size(value.ptr()) > 0;
  return PyDict_Check(is_list ? PyList_GetItem(value.ptr(), 0) : value.ptr());
}

Map to_map(nb::handle value, const std::string& role) {
  const nb::object parts = from_package("_base.arrays", "keys_and_values")(value, to_str(role));
  return {to_any_tensor(nb::object(parts[0]), "the list of the keys of " + role),
          to_any_tensor(nb::object(parts[1]), "the list of the values of " + role)};
}

nb::object from_map(const Map& map) {
  const std::vector<nb::object> keys = elements_as_objects(map.keys);
  const std::vector<nb::object> values = elements_as_objects(map.values);
  const auto dict_at = [&](size_t row) {
    nb::dict dict;
    for (size_t i = 0; i < keys.size(); ++i) dict[keys[i]] = values.at(row * keys.size() + i);
    return dict;
  };
  if (map.values.shape().size() < 2) return dict_at(0);
  nb::list dicts;
  for (int64_t row = 0; row < map.values.shape()[0]; ++row) dicts.append(dict_at(row));
  return dicts;
}

}  // namespace hr::python
