// What stands behind a LanguageModel.
#pragma once

#include <filesystem>
#include <memory>
#include <span>

#include "base/fork.h"
#include "headrace/language_model.h"
#include "language/models/model_files.h"
#include "language/prompts.h"
#include "language/running/scheduler.h"

namespace hr::language {

class Runtime {
 public:
  Runtime(ModelFiles files, const LanguageModelOptions& options, const std::filesystem::path& source);

  const Prompts& prompts() const { return prompts_; }
  Scheduler& scheduler() { return *scheduler_; }

  /// Checks and submits it.
  std::shared_ptr<Request> generate(const Prompt& prompt, const GenerateOptions& options);
  std::shared_ptr<Request> score(std::span<const int32_t> ids);

 private:
  TextTools::TokenFilter filter_for(const GenerateOptions& options);

  Prompts prompts_;
  const TokenIds stops_;
  const GenerateOptions sampling_;
  const decltype(TextTools::prepare_schemas) prepare_schemas_;
  std::unique_ptr<Scheduler> scheduler_;

  ForkSafeMutex mutex_;
  std::shared_ptr<const TextTools::SchemaCompiler> compile_schema_;
};

}  // namespace hr::language
