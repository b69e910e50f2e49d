#include "errors.h"

#include <stdexcept>

#include "headrace/error.h"

namespace hr::python {

static nb::object make_error(const char* name, const std::exception& error) {
  return from_package("errors", name)(to_str(error.what()));
}

nb::object to_exception(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const PythonError& known) {
    return nb::borrow(known.value());
  } catch (const NodeError& known) {
    return from_package("errors", "NodeError")(to_str(known.what()), to_str(known.node()), known.id(),
                                               to_exception(known.cause()));
  } catch (const FileError& known) {
    return from_package("errors", "file_error")(known.code().value(), to_str(known.what()));
  } catch (const ModelError& known) {
    return make_error("ModelError", known);
  } catch (const InputError& known) {
    return make_error("InputError", known);
  } catch (const TimeoutError& known) {
    return make_error("WaitTimeoutError", known);
  } catch (const std::exception& known) {
    return make_error("Error", known);
  } catch (...) {
    return make_error("Error", Error("a C++ function threw something that is not a std::exception"));
  }
}

static void translate(const std::exception_ptr& error, void*) {
  try {
    std::rethrow_exception(error);
  } catch (const std::runtime_error& known) {
    const bool is_ours =
        dynamic_cast<const Error*>(&known) != nullptr || dynamic_cast<const PythonError*>(&known) != nullptr;
    if (!is_ours) throw;
    const nb::object exception = to_exception(error);
    PyErr_SetObject(exception.type().ptr(), exception.ptr());
  }
}

void translate_errors() { nb::register_exception_translator(translate); }

}  // namespace hr::python
