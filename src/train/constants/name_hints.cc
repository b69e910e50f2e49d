#include "train/constants/name_hints.h"

#include <algorithm>
#include <cctype>
#include <string>
#include <vector>

#include "train/constants/operator_kinds.h"

namespace hr::train {
namespace {

// The runs of letters after the last dot or slash, in lower case.
std::vector<std::string> words_in(std::string_view name) {
  std::vector<std::string> words = {""};
  for (const unsigned char letter : name.substr(name.find_last_of("./") + 1)) {
    if (std::isalpha(letter) != 0) {
      words.back() += static_cast<char>(std::tolower(letter));
    } else if (!words.back().empty()) {
      words.emplace_back();
    }
  }
  std::erase(words, "");
  return words;
}

}  // namespace

bool has_word(std::string_view name, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words_in(name), [&](const std::string& word) { return is_one_of(word, words); });
}

bool names_a_statistic(std::string_view name) {
  return has_word(name, {"mean", "std", "stddev", "var", "variance"});
}

NameHint hint_in(std::string_view name) {
  if (has_word(name, {"alpha", "b", "beta", "bias", "gain", "gamma", "layer", "log", "slope", "token", "w",
                      "weight", "weights"}))
    return NameHint::kWeight;
  if (names_a_statistic(name)) return NameHint::kBuffer;
  if (has_word(name, {"alibi", "anchor", "anchors", "cos", "eps", "epsilon", "freq", "freqs", "mask", "sin"}))
    return NameHint::kBuffer;

  // PyTorch's exporter calls a tensor that it has computed after the function that made it.
  const std::vector<std::string> words = words_in(name);
  if (words.size() == 1 &&
      is_one_of(words[0], {"arange", "clone", "eye", "linspace", "ones", "tril", "triu", "zeros"}))
    return NameHint::kBuffer;

  // These are what exporters and Graph call a tensor that the program did not name.
  const bool is_made_up = words.empty() || name.starts_with("onnx::") || name.ends_with("/y") ||
                          has_word(name, {"const", "constant", "full", "scalar", "sqrt", "val"});
  return is_made_up ? NameHint::kLiteral : NameHint::kNone;
}

}  // namespace hr::train
