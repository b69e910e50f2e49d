#pragma once

#include <cstring>
#include <string>
#include <vector>

namespace ge {

/// No std::string crosses this API, so a program may be built with either of libstdc++'s two ABIs.
class AscendString {
 public:
  AscendString() = default;
  AscendString(const char* text) : AscendString(text, text != nullptr ? std::strlen(text) : 0) {}
  AscendString(const char* text, size_t length) {
    if (text == nullptr) return;
    chars_.assign(text, text + length);
    chars_.push_back('\0');
  }
  AscendString(const std::string& text) : AscendString(text.data(), text.size()) {}

  const char* GetString() const { return chars_.empty() ? "" : chars_.data(); }
  size_t GetLength() const { return chars_.empty() ? 0 : chars_.size() - 1; }

  friend bool operator==(const AscendString& a, const AscendString& b) { return compare(a, b) == 0; }
  friend bool operator!=(const AscendString& a, const AscendString& b) { return compare(a, b) != 0; }
  friend bool operator<(const AscendString& a, const AscendString& b) { return compare(a, b) < 0; }

 private:
  static int compare(const AscendString& a, const AscendString& b) {
    return std::strcmp(a.GetString(), b.GetString());
  }
  /// Empty, or ending in a null.
  std::vector<char> chars_;
};

}  // namespace ge
