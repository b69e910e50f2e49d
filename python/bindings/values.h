// Python's values as tensors and messages, and back.
#pragma once

#include <nanobind/ndarray.h>

#include <optional>
#include <string>

#include "headrace/graph.h"
#include "headrace/message.h"
#include "headrace/stream.h"
#include "interpreter.h"

namespace hr::python {

bool is_array(nb::handle value);
/// Nothing unless it is a packed NumPy array of numbers in this machine's byte order.
std::optional<Tensor> packed_view_of(nb::handle value);

/// Shares the memory of a packed array. Anything else that NumPy reads as numbers is copied. `role`
/// starts the message of the InputError otherwise.
HR_API Tensor to_tensor(nb::handle value, const std::string& role);
/// The same, or a copy of strings.
Tensor to_any_tensor(nb::handle value, const std::string& role);
/// For an array that `_base.arrays.as_buffer` has passed.
Tensor to_writable_tensor(nb::handle buffer);
/// Shares the tensor's memory, unless it holds strings.
nb::object to_array(const Tensor& tensor, bool writable);

/// Nothing unless `value` is a text, lists of texts, or an array of strings or of objects.
std::optional<Tensor> to_string_tensor(nb::handle value, const std::string& role);
nb::object from_string_tensor(const Tensor& tensor);
/// Whether it is a dict, or a list that starts with one.
bool is_map(nb::handle value);
Map to_map(nb::handle value, const std::string& role);
nb::object from_map(const Map& map);

/// Nothing unless `value` is on a GPU.
std::optional<Tensor> device_tensor_in(nb::handle value, const std::string& role, bool writable);
nb::object from_device_tensor(const Tensor& tensor);
/// The types that NumPy lacks cross as unsigned integers.
nb::dlpack::dtype dlpack_type(DType dtype);
/// Keeps the tensor's memory alive.
nb::capsule owner_of(const Tensor& tensor);

/// None is nothing, dicts are maps, and with `is_sequence` any other list is a sequence.
Datum to_datum(nb::handle value, bool is_sequence, const std::string& role);
HR_API nb::object from_datum(const Datum& datum, bool writable);

/// Holds a `snapshot` of the value, so that the caller's later changes do not show.
Message to_message(nb::handle value, Py_ssize_t held);
/// For a value that nothing else refers to, such as one that was just unpickled.
Message adopted(nb::handle value);
/// None for an empty message.
nb::object from_message(const Message& message);
/// The Python object that `message` was made from, if any.
nb::handle object_in(const Message& message);

inline Timeout to_timeout(std::optional<double> seconds) {
  return seconds ? Timeout(*seconds) : std::nullopt;
}

/// The inverse of `to_str`.
HR_API std::string to_bytes(nb::handle text);
Attributes to_attributes(const nb::dict& values);
nb::dict from_attributes(const Attributes& attributes);

}  // namespace hr::python
