// Language models' files, through to a few tokens of an answer.
#include <algorithm>

#include "fuzz/targets.h"

namespace hr::fuzz {

static void use_language_model(const std::filesystem::path& source) {
  const LanguageModel model(source, {.threads = 1});
  model.generate(TokenIds{0, 1, 0, 1}, {.max_tokens = 3, .seed = 1}).text();
  const TokenIds ids = model.encode("<s> ab  12\n\xC3\xA9</s>a's", /*special=*/true);
  model.decode(ids);
  model.generate("ab a", {.max_tokens = 2, .stop = {"b"}}).text();
}

void gguf(std::string_view bytes) { use_language_model(write_file(scratch() / "model.gguf", bytes)); }

// A file's contents, a zero byte, and its name. The rest of the folder is a small model.
void language_folder(std::string_view bytes) {
  const size_t end = bytes.rfind('\0');
  const std::string_view name = bytes.substr(end + 1);
  constexpr std::string_view kNames[] = {"config.json",     "generation_config.json",
                                         "tokenizer.json",  "tokenizer_config.json",
                                         "tokenizer.model", "model.safetensors"};
  if (end == std::string_view::npos || std::ranges::count(kNames, name) == 0) return;
  const std::filesystem::path folder = scratch() / "changed";
  std::filesystem::remove_all(folder);
  std::filesystem::copy(scratch() / "language", folder);
  if (name == "tokenizer.model") std::filesystem::remove(folder / "tokenizer.json");
  write_file(folder / name, bytes.substr(0, end));
  use_language_model(folder);
}

}  // namespace hr::fuzz
