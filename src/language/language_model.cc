// The public LanguageModel and Generation, as thin adapters over a Runtime.
#include "headrace/language_model.h"

#include "base/fail.h"
#include "base/trace.h"
#include "language/runtime.h"
#include "profile/session.h"

namespace hr {

struct Generation::Handle {
  Handle(std::shared_ptr<language::Runtime> runtime, std::shared_ptr<language::Request> request)
      : runtime(std::move(runtime)), request(std::move(request)) {}
  ~Handle() { runtime->scheduler().cancel(*request); }
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;

  const std::shared_ptr<language::Runtime> runtime;
  const std::shared_ptr<language::Request> request;
};

const language::Request& Generation::finished() const {
  handle_->runtime->scheduler().wait_until_over(*handle_->request);
  return *handle_->request;
}

std::optional<std::string> Generation::next() const {
  return handle_->runtime->scheduler().next_piece(*handle_->request);
}

const std::string& Generation::text() const { return finished().text; }

const TokenIds& Generation::tokens() const { return finished().answer; }

FinishReason Generation::finish_reason() const { return finished().finish; }

int64_t Generation::prompt_tokens() const { return handle_->request->prompt_size; }

void Generation::cancel() const { handle_->runtime->scheduler().cancel(*handle_->request); }

LanguageModel::LanguageModel(const std::filesystem::path& source, const LanguageModelOptions& options) {
  profile::start_from_environment();
  const trace::Span span(trace::kCalls, "LanguageModel.open");
  try {
    std::error_code unreadable;
    const bool is_folder = std::filesystem::is_directory(source, unreadable);
    runtime_ = std::make_shared<language::Runtime>(
        is_folder ? language::read_model_folder(source) : language::read_gguf_model(source), options, source);
  } catch (const ModelError&) {
    rethrow_at(quote(source.native()));
  } catch (const std::filesystem::filesystem_error& error) {
    throw FileError(join("cannot read ", quote(error.path1().native()), ": ", error.code().message()),
                    error.code());
  }
}

int64_t LanguageModel::context() const { return runtime_->prompts().context; }

int64_t LanguageModel::vocabulary_size() const { return runtime_->prompts().vocabulary_size; }

LanguageModelStats LanguageModel::stats() const { return runtime_->scheduler().stats(); }

TokenIds LanguageModel::encode(std::string_view text, bool special) const {
  const text::Tokenizer& tokenizer = runtime_->prompts().needed_tokenizer();
  return special ? tokenizer.encode_with_controls(text) : tokenizer.encode(text);
}

std::string LanguageModel::decode(std::span<const int32_t> ids) const {
  const text::Tokenizer& tokenizer = runtime_->prompts().needed_tokenizer();
  // A tokenizer may have tokens that its model lacks.
  for (const int32_t& id : ids) {
    if (id < 0 || id >= tokenizer.size()) runtime_->prompts().check_ids({&id, 1});
  }
  return tokenizer.decode(ids);
}

Generation LanguageModel::generate(const Prompt& prompt, const GenerateOptions& options) const {
  return Generation(std::make_shared<Generation::Handle>(runtime_, runtime_->generate(prompt, options)));
}

Tensor LanguageModel::logits(std::span<const int32_t> ids) const {
  const Generation scoring(std::make_shared<Generation::Handle>(runtime_, runtime_->score(ids)));
  scoring.finished();
  // No step touches a request that has finished, but the batch keeps it until the next one.
  return std::exchange(scoring.handle_->request->logits, Tensor());
}

static Prompt prompt_in(const Message& message) {
  if (const auto* prompt = message.find<Prompt>()) return *prompt;
  if (const auto* ids = message.find<TokenIds>()) return *ids;
  if (const auto* chat = message.find<std::vector<ChatMessage>>()) return *chat;
  return message.as<std::string>();
}

FunctionPp LanguageModel::as_function(GenerateOptions options) const {
  const auto call = [model = *this, options = std::move(options)](void*, FlowCall& current) {
    const Generation answer = model.generate(prompt_in(current.input(0)), options);
    while (std::optional<std::string> piece = answer.next()) current.emit(std::move(*piece));
  };
  return FunctionPp(
      FunctionPp::Definition{.call = call, .generates = true, .name = "generate", .most_inputs = 1});
}

}  // namespace hr
