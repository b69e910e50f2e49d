#pragma once

#include <string_view>

namespace hr {

/// Reading a mapping past the end of a file that has been cut short raises SIGBUS. While this lives, such a
/// read of `mapping` gives zeros instead. Any other SIGBUS goes to whoever handled it before.
class TruncationGuard {
 public:
  explicit TruncationGuard(std::string_view mapping);
  ~TruncationGuard();
  TruncationGuard(const TruncationGuard&) = delete;
  TruncationGuard& operator=(const TruncationGuard&) = delete;

  /// Whether zeros have taken the place of any of the file.
  bool was_hit() const;

  struct Region;

 private:
  Region* region_;
};

}  // namespace hr
