// A language model.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "headrace/language_model.h"
#include "serve/models/endpoint.h"

namespace hr::serve {

/// The answers that one request asks for.
struct GenerationJob {
  std::vector<Prompt> prompts;
  /// Of each prompt. Each gets another seed.
  int64_t repeats = 1;
  GenerateOptions options;
  /// Called once all are under way, on a thread that may wait for them. It must read them to their end.
  std::function<void(const std::vector<Generation>& answers)> read;
};

class LanguageEndpoint final : public Endpoint {
 public:
  LanguageEndpoint(std::string name, LanguageModel model);

  void generate(const ExchangePointer& exchange, GenerationJob job);

  Activity activity() const override;

 private:
  void run(Exchange& exchange, const GenerationJob& job);

  const LanguageModel model_;
  std::atomic<int64_t> prompt_tokens_ = 0;
  FlowGraph callers_;
};

}  // namespace hr::serve
