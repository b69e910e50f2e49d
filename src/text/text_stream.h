// Turns the bytes of tokens into text as they come, and ends it at a stop string.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace hr::text {

class TextStream {
 public:
  /// No stop string may be empty.
  TextStream(std::vector<std::string> stops, bool drops_first_space)
      : stops_(std::move(stops)), drops_space_(drops_first_space) {}

  /// Gives the text that is now certain. An unfinished character is held back, and so is what could be the
  /// start of a stop string.
  std::string add(std::string_view bytes);
  /// Gives what was held back.
  std::string finish();
  /// A stop string has come. It is not part of the text.
  bool has_stopped() const { return has_stopped_; }

 private:
  std::string release(bool is_last);

  std::vector<std::string> stops_;
  bool drops_space_;
  bool has_stopped_ = false;
  std::string unfinished_character_;
  std::string held_;
};

}  // namespace hr::text
