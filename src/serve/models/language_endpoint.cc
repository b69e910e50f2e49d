#include "serve/models/language_endpoint.h"

#include <utility>

#include "language/running/step_runner.h"
#include "serve/models/submission.h"

namespace hr::serve {

// A language model batches the threads that wait for it, so there is one for each place in its batch.
LanguageEndpoint::LanguageEndpoint(std::string name, LanguageModel model)
    : Endpoint(Kind::kLanguageModel, std::move(name)),
      model_(std::move(model)),
      callers_(make_task_flow(this->name, language::kMaxSequences)) {}

void LanguageEndpoint::generate(const ExchangePointer& exchange, GenerationJob job) {
  Mailbox::Task task = [this, exchange, job = std::move(job)] {
    exchange->attempt([&] { run(*exchange, job); });
  };
  submit(callers_, exchange,
         {.message = [message = Message::of(std::move(task))](size_t) { return Messages{message}; }});
}

void LanguageEndpoint::run(Exchange& exchange, const GenerationJob& job) {
  std::vector<Generation> answers;
  for (const Prompt& prompt : job.prompts) {
    GenerateOptions options = job.options;
    for (int64_t i = 0; i < job.repeats && !exchange.is_over(); ++i) {
      const Generation& answer = answers.emplace_back(model_.generate(prompt, options));
      exchange.on_failure([answer] { answer.cancel(); });
      prompt_tokens_ += answer.prompt_tokens();
      if (options.seed) ++*options.seed;
    }
  }
  if (!exchange.is_over()) job.read(answers);
}

Activity LanguageEndpoint::activity() const {
  const LanguageModelStats stats = model_.stats();
  return {.messages = callers_.stats().nodes.begin()->second.processed,
          .runs = stats.steps,
          .prompt_tokens = prompt_tokens_,
          .generated_tokens = stats.generated_tokens};
}

}  // namespace hr::serve
