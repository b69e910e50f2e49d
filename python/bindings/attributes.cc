// The part of values.h that turns Python's keyword arguments into a node's attributes, and back.
#include <string>
#include <variant>
#include <vector>

#include "values.h"

namespace hr::python {
namespace {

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

// `_base.arrays.to_attribute` has left only these kinds.
Attribute to_attribute(nb::handle value) {
  if (PyLong_Check(value.ptr())) return nb::cast<int64_t>(value);
  if (PyFloat_Check(value.ptr())) return nb::cast<double>(value);
  if (PyUnicode_Check(value.ptr())) return to_bytes(value);
  if (is_array(value)) return to_any_tensor(value, "an attribute").clone();
  // All items are of one kind, and an empty list counts as one of integers.
  const nb::object first = nb::len(value) > 0 ? nb::object(value[0]) : nb::object(nb::int_(0));
  if (PyLong_Check(first.ptr())) return list_of(value, cast_to<int64_t>);
  if (PyFloat_Check(first.ptr())) return list_of(value, cast_to<double>);
  return list_of(value, to_bytes);
}

nb::object from_attribute(int64_t value) { return nb::int_(value); }
nb::object from_attribute(double value) { return nb::float_(value); }
nb::object from_attribute(const std::string& value) { return to_str(value); }
nb::object from_attribute(const Tensor& value) { return to_array(value, /*writable=*/false); }

template <class T>
nb::object from_attribute(const std::vector<T>& values) {
  nb::list list;
  for (const T& value : values) list.append(from_attribute(value));
  return list;
}

}  // namespace

Attributes to_attributes(const nb::dict& values) {
  const nb::object normalise = from_package("_base.arrays", "to_attribute");
  Attributes attributes;
  for (const auto [name, value] : values) {
    if (!value.is_none()) attributes[to_bytes(name)] = to_attribute(normalise(name, value));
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
