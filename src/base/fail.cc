#include "base/fail.h"

#include <utility>

namespace hr {

void rethrow_at(const std::string& place) {
  try {
    throw;
  } catch (const ShapeError& error) {
    fail<ShapeError>(place, ": ", error.what());
  } catch (const ModelError& error) {
    fail<ModelError>(place, ": ", error.what());
  } catch (const InputError& error) {
    fail<InputError>(place, ": ", error.what());
  } catch (const FileError& error) {
    throw FileError(join(place, ": ", error.what()), error.code());
  } catch (const Error& error) {
    fail<Error>(place, ": ", error.what());
  }
}

std::string message_of(const std::exception_ptr& error) {
  if (!error) return "no cause was given";
  try {
    std::rethrow_exception(error);
  } catch (const std::exception& known) {
    return known.what();
  } catch (...) {
    return "it threw something that is not a std::exception";
  }
}

void broken_invariant(const char* condition, const char* file, int line) {
  fail<Error>("internal error at ", file, ":", line, " (", condition, "); please report it with the model");
}

NodeError::NodeError(std::string node, int64_t id, std::exception_ptr cause)
    : Error(join("node ", quote(node), id == 0 ? " could not be set up" : join(" failed on message ", id),
                 ": ", message_of(cause))),
      node_(std::move(node)),
      id_(id),
      cause_(std::move(cause)) {}

}  // namespace hr
