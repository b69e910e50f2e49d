#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "headrace/export.h"
#include "headrace/function.h"
#include "headrace/model.h"
#include "headrace/tensor.h"

namespace hr {

namespace language {
class Runtime;
struct Request;
}  // namespace language

using TokenIds = std::vector<int32_t>;

struct ChatMessage {
  /// "system", "developer", "user", "assistant" or "tool".
  std::string role;
  std::string content;
};

/// A text to go on from, its token ids, or a chat to answer.
using Prompt = std::variant<std::string, TokenIds, std::vector<ChatMessage>>;

/// What C++ has no library for. The Python package supplies both; in C++, chats need the first and schemas
/// the second.
struct TextTools {
  /// Is given the last token of the answer, if it has one, and sets bit i % 32 of word i / 32 for each token
  /// that may follow.
  using TokenFilter = std::function<void(std::optional<int32_t> last, std::span<uint32_t> allowed)>;
  /// Gives a filter for one answer that obeys a JSON Schema.
  using SchemaCompiler = std::function<TokenFilter(const std::string& schema)>;

  struct Tokens {
    /// For each id. They are empty for the tokens that are no text.
    std::vector<std::string> bytes;
    /// Those that end an answer.
    TokenIds stops;
    /// Gives tokens that spell exactly this text.
    std::function<TokenIds(std::string_view text)> encode;
  };

  /// Renders a Jinja template with the variables of a JSON object. Throws InputError if the template refuses
  /// them, and ModelError if it is at fault itself.
  std::function<std::string(const std::string& source, const std::string& variables)> render_template;
  /// It is called at a model's first use of a schema.
  std::function<SchemaCompiler(const Tokens& tokens)> prepare_schemas;
};

struct LanguageModelOptions {
  /// As in ModelOptions.
  int threads = 0;
  std::filesystem::path cache_dir = {};
  /// The most tokens of a prompt and its answer together. By default, the model's own.
  std::optional<int64_t> context = {};
  /// "int8" or "int4" quantises a model of floats.
  std::string weights = {};
  TextTools tools = {};
};

/// What is left out comes from the model's own settings.
struct GenerateOptions {
  /// By default, until the context is full.
  std::optional<int64_t> max_tokens = {};
  /// At 0, the likeliest token is always taken.
  std::optional<double> temperature = {};
  /// At 0, 1, 0 and 1, these four do nothing.
  std::optional<int64_t> top_k = {};
  std::optional<double> top_p = {};
  std::optional<double> min_p = {};
  std::optional<double> repeat_penalty = {};
  std::optional<uint64_t> seed = {};
  /// The text ends before the first of these.
  std::vector<std::string> stop = {};
  /// A JSON Schema, as text, that the answer obeys.
  std::optional<std::string> schema = {};
  /// Goes on past the tokens that end an answer.
  bool ignore_eos = false;
};

enum class FinishReason { kStop, kLength };

/// One answer. It is made while any thread waits for this or another answer of the same model. Copies refer
/// to the same answer, and destroying the last one cancels it.
class HR_API Generation {
 public:
  /// The next piece of text, which is valid UTF-8, or nothing at the end.
  std::optional<std::string> next() const;

  // These three wait for the end.
  const std::string& text() const;
  /// Without the token that ended it.
  const TokenIds& tokens() const;
  FinishReason finish_reason() const;

  int64_t prompt_tokens() const;
  /// Ends it where it stands, with FinishReason::kStop.
  void cancel() const;

 private:
  friend class LanguageModel;
  struct Handle;
  explicit Generation(std::shared_ptr<Handle> handle) : handle_(std::move(handle)) {}
  const language::Request& finished() const;

  std::shared_ptr<Handle> handle_;
};

struct LanguageModelStats : ModelStats {
  /// The runs of the model, each of which serves every answer under way.
  int64_t steps = 0;
  /// The tokens of prompts whose keys and values were there already.
  int64_t reused_tokens = 0;
  /// The tokens that were guessed from the earlier text, and were right.
  int64_t guessed_tokens = 0;
  /// What the key-value cache has taken so far, and the most that it may.
  size_t cache_bytes = 0;
  size_t max_cache_bytes = 0;
  /// The tokens of all answers so far.
  int64_t generated_tokens = 0;
};

/// A model that generates text. Calls from many threads are batched, and give the tokens that they would give
/// alone. Copies refer to the same model.
class HR_API LanguageModel {
 public:
  /// Reads a GGUF file, or a folder with safetensors or an ONNX decoder. Throws FileError or ModelError.
  explicit LanguageModel(const std::filesystem::path& source, const LanguageModelOptions& options = {});

  int64_t context() const;
  int64_t vocabulary_size() const;

  /// No token is added. Text that spells a control token stays text, unless `special` is set.
  TokenIds encode(std::string_view text, bool special = false) const;
  std::string decode(std::span<const int32_t> ids) const;

  /// Returns at once. Throws InputError if an option is wrong, or the prompt leaves no room in the context.
  Generation generate(const Prompt& prompt, const GenerateOptions& options = {}) const;
  /// float32 [ids, vocabulary]: the scores for the token after each.
  Tensor logits(std::span<const int32_t> ids) const;

  /// A generator for a FlowNode. A message holds one of the kinds of Prompt, and each piece is a part.
  FunctionPp as_function(GenerateOptions options = {}) const;
  LanguageModelStats stats() const;

 private:
  std::shared_ptr<language::Runtime> runtime_;
};

}  // namespace hr
