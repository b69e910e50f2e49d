#include "text/word_pattern.h"

#include <oniguruma.h>

#include <mutex>
#include <string>

#include "base/fail.h"

namespace hr::text {

static const OnigUChar* onig_bytes(const char* text) { return reinterpret_cast<const OnigUChar*>(text); }

static std::string onig_message(int code, OnigErrorInfo* details) {
  OnigUChar message[ONIG_MAX_ERROR_MESSAGE_LEN];
  const int size = onig_error_code_to_str(message, code, details);
  return printable({reinterpret_cast<const char*>(message), static_cast<size_t>(size)});
}

WordPattern::WordPattern(std::string_view pattern) {
  constexpr size_t kMaxPatternBytes = 4096;
  if (pattern.size() > kMaxPatternBytes || !is_utf8(pattern))
    fail<ModelError>("its tokenizer has a pattern that is not UTF-8, or is over ", kMaxPatternBytes,
                     " bytes");
  // Oniguruma searches on any thread, but sets itself up and compiles on one at a time.
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  OnigEncoding encoding = ONIG_ENCODING_UTF8;
  onig_initialize(&encoding, 1);
  OnigRegex regex = nullptr;
  OnigErrorInfo details = {};
  const OnigUChar* const start = onig_bytes(pattern.data());
  const int code =
      onig_new(&regex, start, start + pattern.size(), ONIG_OPTION_NONE, encoding, ONIG_SYNTAX_RUBY, &details);
  if (code != ONIG_NORMAL)
    fail<ModelError>("its tokenizer's pattern ", quote(pattern), " is wrong: ", onig_message(code, &details));
  regex_ = {regex, onig_free};
}

void WordPattern::cut(std::string_view text, const std::function<void(std::string_view word)>& visit) const {
  const auto free_region = [](OnigRegion* region) { onig_region_free(region, /*free_self=*/1); };
  const std::unique_ptr<OnigRegion, decltype(free_region)> match(onig_region_new(), free_region);
  const OnigUChar* const start = onig_bytes(text.data());
  const OnigUChar* const end = start + text.size();
  size_t done = 0;
  const auto cut_at = [&](size_t position) {
    if (position > done) visit(text.substr(done, position - done));
    done = position;
  };
  for (size_t from = 0; from < text.size();) {
    const int found = onig_search(regex_.get(), start, end, start + from, end, match.get(), ONIG_OPTION_NONE);
    if (found == ONIG_MISMATCH) break;
    if (found < 0) {
      OnigErrorInfo none = {};
      fail<InputError>("the tokenizer's pattern fails on this text: ", onig_message(found, &none));
    }
    cut_at(found);
    cut_at(match->end[0]);
    // After an empty match the search goes on from the next character.
    const bool is_empty = match->end[0] == found && done < text.size();
    from = done + (is_empty ? ONIGENC_MBC_ENC_LEN(ONIG_ENCODING_UTF8, start + done) : 0);
  }
  cut_at(text.size());
}

}  // namespace hr::text
