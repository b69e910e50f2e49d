#pragma once

#include <memory>
#include <vector>

#include "base/fork.h"
#include "engine/run/run_request.h"
#include "engine/run/runner.h"
#include "engine/run/workspace.h"

namespace hr {

/// Puts a model's runs on streams, and sees to it that their inputs last until then.
class AsyncLauncher {
 public:
  /// Checks the inputs and the buffers now, and waits only for room on the stream.
  Future launch(std::shared_ptr<Runner> runner, std::shared_ptr<LoadedState> loaded, RunInputs inputs,
                RunOptions options);

 private:
  using Buffers = std::vector<Tensor>;

  void copy_changeable(std::vector<Datum>& inputs);
  std::vector<std::shared_ptr<Buffers>> pending_buffers();
  Stream default_stream_for(const std::shared_ptr<Buffers>& buffers);

  ForkSafeMutex mutex_;
  Stream default_stream_;
  /// The callers' buffers that runs on the default stream have yet to write.
  std::vector<std::weak_ptr<Buffers>> pending_;
};

}  // namespace hr
