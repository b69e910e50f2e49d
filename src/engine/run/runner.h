#pragma once

#include <filesystem>
#include <vector>

#include "engine/compiler.h"
#include "engine/run/random_seeds.h"
#include "engine/run/run_request.h"
#include "engine/run/workspace.h"
#include "engine/variables.h"

namespace hr {

/// The one path by which a model's inputs reach the executor. Any number of threads may use it at once.
class Runner {
 public:
  /// `path` names the model in messages, and may be empty. All three must outlive it.
  Runner(Compiler& compiler, const Variables& variables, const std::filesystem::path& path)
      : compiler_(compiler), variables_(variables), path_(path) {}

  /// Runs the model once on this thread, and gives its outputs unless they go to the request's buffers. If it
  /// throws, no variable has changed.
  std::vector<Datum> run(LoadedState& loaded, const RunRequest& request);

 private:
  class Run;

  Compiler& compiler_;
  const Variables& variables_;
  const std::filesystem::path& path_;
  RandomSeeds seeds_;
};

}  // namespace hr
