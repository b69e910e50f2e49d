#pragma once

#include <exception>
#include <string>

#include "base/text.h"
#include "headrace/error.h"

namespace hr {

/// Sizes that do not fit together. The engine blames the inputs if they chose those sizes.
class ShapeError : public ModelError {
 public:
  using ModelError::ModelError;
};

template <class Kind, class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts&... parts) {
  throw Kind(join(parts...));
}

/// Inside a catch block: throws the same kind of error again, with where it happened in front.
[[noreturn]] void rethrow_at(const std::string& place);

std::string message_of(const std::exception_ptr& error);

[[noreturn]] void broken_invariant(const char* condition, const char* file, int line);

}  // namespace hr

// Checked in every build. It throws, because a fault of ours must not end the host's process.
#define HR_ASSERT(condition) \
  ((condition) ? void() : ::hr::broken_invariant(#condition, __FILE_NAME__, __LINE__))
