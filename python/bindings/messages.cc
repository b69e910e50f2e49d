// The part of values.h that turns Python's objects into a flow's messages, and back.
#include <memory>
#include <optional>
#include <string>
#include <typeinfo>
#include <utility>

#include "flow/embedding.h"
#include "headrace/error.h"
#include "snapshots.h"
#include "values.h"

namespace hr::python {
namespace {

bool is_array_of_texts(nb::handle object) {
  if (!is_array(object) || nb::cast<int>(object.attr("ndim")) == 0) return false;
  return to_bytes(nb::object(object.attr("dtype").attr("kind"))).find_first_of("OSTU") != std::string::npos;
}

/// A Python object in a message. C++ functions can read it as a tensor, a string, a number or a list.
class PythonPayload final : public Payload {
 public:
  explicit PythonPayload(nb::handle object)
      : object_(object.inc_ref().ptr()), is_text_(PyUnicode_Check(object_)), view_(packed_view_of(object)) {}
  ~PythonPayload() override { release_later(object_); }
  PythonPayload(const PythonPayload&) = delete;
  PythonPayload& operator=(const PythonPayload&) = delete;

  nb::handle object() const { return object_; }

  const void* find(const std::type_info& type) const override {
    // A packed array is the usual case, and is read without the GIL.
    if (type == typeid(Tensor) && view_) return &*view_;
    const bool is_scalar = type == typeid(std::string) || type == typeid(int64_t) || type == typeid(double) ||
                           type == typeid(flow::Bytes);
    const void* found = nullptr;
    if (type == typeid(Tensor) && !is_text_) {
      with_gil([&] { found = converted(); });
    } else if (type == typeid(Map)) {
      with_gil([&] { found = as_map(); });
    } else if (is_scalar || type == typeid(Messages)) {
      with_gil([&] { found = native().empty() ? nullptr : native().payload()->find(type); });
    }
    return found;
  }

  std::string type_name() const override {
    std::string name;
    with_gil([&] { name = type_name_of(object_); });
    return "a Python " + name;
  }

 private:
  const Tensor* converted() const {
    if (converted_) return converted_.get();
    try {
      // Converting may let go of the GIL, so another thread may have got there first.
      auto tensor = std::make_unique<Tensor>(is_array_of_texts(object_) ? to_any_tensor(object_, "")
                                                                        : to_tensor(object_, ""));
      if (!converted_) converted_ = std::move(tensor);
    } catch (const InputError&) {
      return nullptr;
    }
    return converted_.get();
  }

  // Throws InputError for dicts that no Map can hold.
  const Map* as_map() const {
    if (!map_ && is_map(object_)) {
      auto map = std::make_unique<Map>(to_map(object_, "the message"));
      if (!map_) map_ = std::move(map);
    }
    return map_.get();
  }

  // The inverse of `from_message`, for what has crossed between two C++ functions as Python's.
  const Message& native() const {
    if (!native_.empty()) return native_;
    Message made;
    int64_t number = 0;
    if (is_text_) made = to_bytes(object_);
    if (PyBytes_Check(object_)) made = Message::of(flow::Bytes{contents_of_bytes(object_)});
    if (PyLong_CheckExact(object_) && nb::try_cast(nb::handle(object_), number)) made = Message::of(number);
    if (PyFloat_CheckExact(object_)) made = Message::of(PyFloat_AsDouble(object_));
    if (PyList_CheckExact(object_) || is_array_of_texts(object_)) {
      Messages items;
      for (const nb::handle item : nb::handle(object_)) items.push_back(adopted(item));
      made = Message::of(std::move(items));
    }
    // Another thread may have got there first, and what it has found must stay valid.
    if (native_.empty()) native_ = made;
    return native_;
  }

  PyObject* object_;
  bool is_text_;
  std::optional<Tensor> view_;
  mutable std::unique_ptr<Tensor> converted_;
  mutable std::unique_ptr<Map> map_;
  mutable Message native_;
};

}  // namespace

Message adopted(nb::handle value) {
  if (value.is_none()) return {};
  if (is_array(value)) value.attr("setflags")(/*write=*/false);
  return Message(std::make_shared<const PythonPayload>(value));
}

Message to_message(nb::handle value, Py_ssize_t held) {
  if (value.is_none()) return {};
  return Message(std::make_shared<const PythonPayload>(snapshot(value, held)));
}

nb::handle object_in(const Message& message) {
  const Payload* payload = message.payload();
  if (payload == nullptr || typeid(*payload) != typeid(PythonPayload)) return {};
  return static_cast<const PythonPayload*>(payload)->object();
}

nb::object from_message(const Message& message) {
  if (message.empty()) return nb::none();
  if (const nb::handle object = object_in(message)) return nb::borrow(object);
  if (const auto* tensor = message.find<Tensor>()) return to_array(*tensor, /*writable=*/false);
  if (const auto* map = message.find<Map>()) return from_map(*map);
  if (const auto* bytes = message.find<flow::Bytes>())
    return nb::bytes(bytes->data.data(), bytes->data.size());
  if (const auto* text = message.find<std::string>()) return to_str(*text);
  if (const auto* number = message.find<int64_t>()) return nb::int_(*number);
  if (const auto* number = message.find<double>()) return nb::float_(*number);
  if (message.find<Messages>() == nullptr)
    throw InputError("Python cannot read " + message.payload()->type_name() +
                     "; emit tensors, strings, int64_t or double");
  nb::list list;
  for (const Message& part : message.as<Messages>()) list.append(from_message(part));
  return list;
}

}  // namespace hr::python
