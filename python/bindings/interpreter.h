// Living with the GIL, on any thread and while the interpreter shuts down. Another extension of the package
// may link to what is marked HR_API, here and in values.h.
#pragma once

#include <cxxabi.h>
#include <nanobind/nanobind.h>

#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <type_traits>

#include "headrace/export.h"
#include "headrace/interrupt.h"

namespace hr::python {

namespace nb = nanobind;

/// Runs `action` without the GIL, which the caller holds.
HR_API void without_gil(const InterruptScope::Action& action);
/// Runs `action` with the GIL, whether the caller holds it or not. A Python exception leaves it as a
/// PythonError.
HR_API void with_gil(const InterruptScope::Action& action);

[[noreturn]] HR_API void sleep_for_ever();

/// Once it is shutting down, Python ends any other thread that asks for the GIL by unwinding its stack,
/// which would run our destructors without the GIL. Such a thread sleeps instead, until the process exits.
template <class Action>
auto parking_at_exit(const Action& action) {
  try {
    return action();
  } catch (const abi::__forced_unwind&) {
    sleep_for_ever();
  }
}

/// The new reference that `call` gives by running users' code. Null only if no exception is set.
template <class Call>
nb::object checked(const Call& call) {
  PyObject* result = parking_at_exit(call);
  if (result == nullptr && PyErr_Occurred() != nullptr) throw nb::python_error();
  return nb::steal(result);
}

/// A reference that any thread may drop, even under a lock: the object is released later, by `collect`.
using Reference = std::shared_ptr<PyObject>;
HR_API Reference hold(nb::handle object);
void release_later(PyObject* object);
/// Needs the GIL, and may run any Python code.
HR_API void collect();

/// A Python exception that is safe to keep and to read without the GIL.
class PythonError : public std::runtime_error {
 public:
  explicit PythonError(nb::handle exception);
  explicit PythonError(const nb::python_error& error) : PythonError(error.value()) {}
  nb::handle value() const { return value_.get(); }

 private:
  Reference value_;
};

/// Ctrl-C, or a call of sys.exit.
class PythonInterruption : public PythonError, public Interruption {
 public:
  using PythonError::PythonError;
};

/// For a call from Python that may wait: it lets go of the GIL while it sleeps, and hears Ctrl-C.
class HR_API Blocking {
 public:
  Blocking();
  ~Blocking() { collect(); }

 private:
  InterruptScope scope_;
};

/// Calls `function` without the GIL, and gives its result.
template <class Function>
auto released(Function function) {
  const Blocking blocking;
  if constexpr (std::is_void_v<decltype(function())>) {
    without_gil([&] { function(); });
  } else {
    std::optional<decltype(function())> result;
    without_gil([&] { result.emplace(function()); });
    return std::move(*result);
  }
}

/// Something defined in the Python package, such as ("errors", "NodeError").
nb::object from_package(const char* module, const char* name);
/// Text that may not be UTF-8.
HR_API nb::str to_str(std::string_view text);
std::string contents_of_bytes(nb::handle bytes);
/// Needs the GIL.
std::string type_name_of(nb::handle object);

}  // namespace hr::python
