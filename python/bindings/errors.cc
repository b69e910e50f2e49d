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
  } catch (const PythonError& caught) {
    return nb::borrow(caught.value());
  } catch (const NodeError& caught) {
    return from_package("errors", "NodeError")(to_str(caught.what()), to_str(caught.node()), caught.id(),
                                               to_exception(caught.cause()));
  } catch (const FileError& caught) {
    return from_package("errors", "file_error")(caught.code().value(), to_str(caught.what()));
  } catch (const ModelError& caught) {
    return make_error("ModelError", caught);
  } catch (const InputError& caught) {
    return make_error("InputError", caught);
  } catch (const TimeoutError& caught) {
    return make_error("WaitTimeoutError", caught);
  } catch (const std::exception& caught) {
    return make_error("Error", caught);
  } catch (...) {
    return make_error("Error", Error("a C++ function threw something that is not a std::exception"));
  }
}

static void translate(const std::exception_ptr& error, void*) {
  try {
    std::rethrow_exception(error);
  } catch (const std::runtime_error& caught) {
    const bool is_ours = dynamic_cast<const Error*>(&caught) != nullptr ||
                         dynamic_cast<const PythonError*>(&caught) != nullptr;
    if (!is_ours) throw;
    const nb::object exception = to_exception(error);
    PyErr_SetObject(exception.type().ptr(), exception.ptr());
  }
}

void translate_errors() { nb::register_exception_translator(translate); }

}  // namespace hr::python
