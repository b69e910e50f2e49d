// A regular expression that cuts text into words. It runs on Oniguruma, as it does in `tokenizers`.
#pragma once

#include <functional>
#include <memory>
#include <string_view>

struct re_pattern_buffer;

namespace hr::text {

class WordPattern {
 public:
  /// Throws ModelError.
  explicit WordPattern(std::string_view pattern);

  /// Calls `visit` for each match, and for what lies between them. `text` must be UTF-8.
  void cut(std::string_view text, const std::function<void(std::string_view word)>& visit) const;

 private:
  std::shared_ptr<re_pattern_buffer> regex_;
};

}  // namespace hr::text
