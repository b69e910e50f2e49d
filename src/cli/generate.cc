// `headrace generate` and `headrace chat`.
#include <fmt/format.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <filesystem>

#include "base/fail.h"
#include "base/file.h"
#include "cli/commands.h"
#include "cli/line_reader.h"
#include "formats/unicode.h"
#include "headrace/interrupt.h"
#include "headrace/language_model.h"

namespace hr::cli {
namespace {

constexpr int kInterruptedStatus = 128 + SIGINT;

// While it lives, Ctrl-C stops the answer instead of the process.
class CtrlC {
 public:
  class Pressed : public Interruption {};

  CtrlC() : previous_(std::signal(SIGINT, [](int) { is_pressed_ = true; })), scope_(throw_if_pressed) {}
  ~CtrlC() { std::signal(SIGINT, previous_); }
  CtrlC(const CtrlC&) = delete;
  CtrlC& operator=(const CtrlC&) = delete;

 private:
  static void throw_if_pressed() {
    if (is_pressed_.exchange(false)) throw Pressed();
  }

  static inline std::atomic<bool> is_pressed_ = false;
  void (*previous_)(int);
  InterruptScope scope_;
};

LanguageModel open_language_model(const Arguments& arguments, const Host& host) {
  const std::string source =
      host.find_language_model ? host.find_language_model(arguments.file) : arguments.file;
  return LanguageModel(source, {.threads = arguments.threads,
                                .cache_dir = arguments.cache_dir,
                                .context = arguments.language.context,
                                .weights = arguments.language.weights,
                                .tools = host.text_tools});
}

std::string text_of_file(const std::string& path) {
  try {
    return decode_text(FileBytes(path == "-" ? "/dev/stdin" : path).bytes());
  } catch (const InputError&) {
    rethrow_at(quote(path));
  }
}

GenerateOptions options_of(const LanguageArguments& arguments) {
  GenerateOptions options = arguments.options;
  if (!arguments.schema_file.empty()) options.schema = text_of_file(arguments.schema_file);
  return options;
}

// A terminal would obey control characters in a model's text.
void print_piece(std::string_view piece) {
  if (isatty(STDOUT_FILENO) == 0) return print(piece);
  for (size_t end = piece.find_first_of("\n\t"); end != std::string_view::npos;
       end = piece.find_first_of("\n\t")) {
    print(join(printable(piece.substr(0, end)), piece.substr(end, 1)));
    piece.remove_prefix(end + 1);
  }
  print(printable(piece));
}

void print_speed(const Generation& answer, double prompt_seconds, double answer_seconds,
                 int64_t read_tokens) {
  const int64_t tokens = std::ssize(answer.tokens());
  const auto speed = [](int64_t count, double seconds) {
    return count > 0 ? static_cast<double>(count) / seconds : 0;
  };
  // The first token comes with the prompt.
  print_note(fmt::format("[prompt: {}, {:.0f} tokens/s; answer: {}, {:.1f} tokens/s]\n",
                         count_of(read_tokens, "token"), speed(read_tokens, prompt_seconds),
                         count_of(tokens, "token"), speed(tokens - 1, answer_seconds)));
}

struct ShownAnswer {
  std::string text;
  bool was_interrupted = false;
};

ShownAnswer show_answer(const LanguageModel& model, const Prompt& prompt, const GenerateOptions& options,
                        bool as_json) {
  using Clock = std::chrono::steady_clock;
  const int64_t reused_before = model.stats().reused_tokens;
  const Generation answer = model.generate(prompt, options);
  const Clock::time_point start = Clock::now();
  std::optional<Clock::time_point> first_piece;
  ShownAnswer shown;
  try {
    const CtrlC ctrl_c;
    while (const std::optional<std::string> piece = answer.next()) {
      if (!first_piece) first_piece = Clock::now();
      if (!as_json) print_piece(*piece);
    }
  } catch (const CtrlC::Pressed&) {
    answer.cancel();
    shown.was_interrupted = true;
  }
  const Clock::time_point end = Clock::now();
  shown.text = answer.text();
  if (as_json) {
    print_json({{"text", shown.text},
                {"tokens", answer.tokens()},
                {"finish_reason", answer.finish_reason() == FinishReason::kStop ? "stop" : "length"},
                {"prompt_tokens", answer.prompt_tokens()}});
  } else {
    print("\n");
  }
  if (first_piece || !shown.was_interrupted) {
    const std::chrono::duration<double> reading = first_piece.value_or(end) - start;
    const std::chrono::duration<double> writing = end - first_piece.value_or(start);
    const int64_t reused = model.stats().reused_tokens - reused_before;
    print_speed(answer, reading.count(), writing.count(), answer.prompt_tokens() - reused);
  }
  return shown;
}

std::vector<ChatMessage> opening_messages(const LanguageArguments& arguments) {
  if (!arguments.system) return {};
  return {{"system", *arguments.system}};
}

}  // namespace

int generate_text(const Arguments& arguments, const Host& host) {
  const LanguageArguments& language = arguments.language;
  const GenerateOptions options = options_of(language);
  const std::string text = language.prompt == "-" ? text_of_file("-") : language.prompt;
  std::vector<ChatMessage> messages = opening_messages(language);
  messages.push_back({"user", text});
  const Prompt prompt = language.is_chat || language.system ? Prompt(messages) : Prompt(text);
  const ShownAnswer answer =
      show_answer(open_language_model(arguments, host), prompt, options, arguments.json);
  return answer.was_interrupted ? kInterruptedStatus : 0;
}

int chat(const Arguments& arguments, const Host& host) {
  const GenerateOptions options = options_of(arguments.language);
  const LanguageModel model = open_language_model(arguments, host);
  std::vector<ChatMessage> messages = opening_messages(arguments.language);
  // What would fail at every turn fails now.
  std::vector<ChatMessage> trial = messages;
  trial.push_back({"user", ""});
  model.generate(trial, options).cancel();

  const bool is_terminal = isatty(STDIN_FILENO) != 0;
  if (is_terminal) print_note("Ctrl-C stops an answer, and Ctrl-D ends the chat.\n> ");
  std::atomic<bool> is_stopped = false;
  read_lines("-", is_stopped, [&](int64_t, std::string_view line) {
    if (!line.empty() && !is_stopped) {
      messages.push_back({"user", std::string(line)});
      try {
        const ShownAnswer answer = show_answer(model, messages, options, arguments.json);
        messages.push_back({"assistant", answer.text});
        is_stopped = answer.was_interrupted && !is_terminal;
      } catch (const InputError& error) {
        if (!is_terminal) throw;
        print_note(join("headrace: ", error.what(), "\n"));
        messages.pop_back();
      }
    }
    if (is_terminal) print_note("> ");
  });
  if (is_terminal) print_note("\n");
  return is_stopped ? kInterruptedStatus : 0;
}

}  // namespace hr::cli
