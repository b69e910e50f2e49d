#include "language/prompts.h"

#include <utf8.h>

#include <algorithm>
#include <functional>
#include <iterator>
#include <ranges>

#include "base/fail.h"
#include "formats/json.h"

namespace hr::language {

// One of the characters that Unicode keeps for a program's own use, and that is in none of the texts.
static std::string unused_mark(const std::vector<ChatMessage>& messages, const std::string& source) {
  for (char32_t character = 0xFDD0; character <= 0xFDEF; ++character) {
    std::string mark;
    utf8::append(character, std::back_inserter(mark));
    const auto has_mark = [&](const std::string& text) { return text.find(mark) != std::string::npos; };
    if (!has_mark(source) && std::ranges::none_of(messages, has_mark, &ChatMessage::content)) return mark;
  }
  fail<InputError>("the messages hold all of U+FDD0 to U+FDEF, which are no characters; remove one of them");
}

// The role as this template knows it. Many would leave out a message of another, and some make a control
// token of the role.
static std::string role_for(const ChatTemplate& chat, const std::string& role) {
  const std::string roles[] = {"system", "developer", "user", "assistant", "tool"};
  if (std::ranges::count(roles, role) == 0)
    fail<InputError>("a message has the role ", quote(role), suggest(role, roles));
  const bool is_named = chat.source.find(role) != std::string::npos;
  if (role == "tool" && !is_named)
    fail<InputError>(R"(the model's chat template has no role "tool"; give that message as "user")");
  return role == "developer" && !is_named ? "system" : role;
}

const text::Tokenizer& Prompts::needed_tokenizer() const {
  if (!tokenizer)
    fail<InputError>("the model came without a tokenizer, so it takes and gives only token ids");
  return *tokenizer;
}

void Prompts::check_ids(std::span<const int32_t> ids) const {
  for (const int32_t id : ids) {
    if (id < 0 || id >= vocabulary_size)
      fail<InputError>("there is no token ", id, "; the model's ids are from 0 to ", vocabulary_size - 1);
  }
}

void Prompts::refuse_length(const std::string& tokens) const {
  fail<InputError>("the prompt has ", tokens, " tokens, but it and its answer must fit a context of ",
                   context, "; shorten it");
}

// A long text that cannot fit is not worth encoding.
void Prompts::check_bytes(size_t bytes) const {
  constexpr size_t kQuickBytes = 4 << 20;
  const int64_t least_tokens = static_cast<int64_t>(bytes) / needed_tokenizer().longest_token();
  if (bytes > kQuickBytes && least_tokens >= context) refuse_length(join("at least ", least_tokens));
}

TokenIds Prompts::ids_of_text(const std::string& text) const {
  check_bytes(text.size());
  TokenIds ids = tokenizer->vocabulary().start;
  std::ranges::copy(tokenizer->encode(text), std::back_inserter(ids));
  return ids;
}

// The template writes any token that starts a prompt itself.
TokenIds Prompts::ids_of_chat(const std::vector<ChatMessage>& messages) const {
  size_t bytes = 0;
  for (const ChatMessage& message : messages) bytes += message.content.size();
  check_bytes(bytes);
  if (chat.source.empty())
    fail<InputError>("the model has no chat template; give it a text, or use an instruct model");
  if (!render_template)
    fail<InputError>("a chat needs Jinja; use the Python package, or set TextTools::render_template");

  const std::string mark = unused_mark(messages, chat.source);
  const auto render = [&](auto protect) {
    Json variables = chat.token_names;
    variables.update({{"add_generation_prompt", true}, {"tools", nullptr}, {"documents", nullptr}});
    for (const ChatMessage& message : messages) {
      const std::string content = std::invoke(protect, *tokenizer, message.content, mark);
      variables["messages"].push_back({{"role", role_for(chat, message.role)}, {"content", content}});
    }
    return render_template(chat.source, to_text(variables));
  };
  // Strict marks would hide "</think>" and its like from the template. But one that deletes text from a
  // message could join the rest into a control token, and then they are needed.
  const std::string text = render(&text::Tokenizer::protect);
  const std::string strict_text = render(&text::Tokenizer::protect_strictly);
  TokenIds ids = tokenizer->encode_with_controls(text, mark);
  if (strict_text == text) return ids;
  const TokenIds strict_ids = tokenizer->encode_with_controls(strict_text, mark);
  const auto controls = std::views::filter([&](int32_t id) { return tokenizer->is_control(id); });
  return std::ranges::equal(ids | controls, strict_ids | controls) ? ids : strict_ids;
}

TokenIds Prompts::ids_of(const Prompt& prompt) const {
  TokenIds ids;
  if (const auto* text = std::get_if<std::string>(&prompt)) {
    ids = ids_of_text(*text);
  } else if (const auto* given = std::get_if<TokenIds>(&prompt)) {
    ids = *given;
  } else if (const auto& messages = std::get<std::vector<ChatMessage>>(prompt); !messages.empty()) {
    ids = ids_of_chat(messages);
  }
  if (ids.empty()) fail<InputError>("the prompt is empty; give at least one token");
  if (std::ssize(ids) >= context) refuse_length(join(ids.size()));
  check_ids(ids);
  return ids;
}

}  // namespace hr::language
