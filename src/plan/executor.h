#pragma once

#include <memory>
#include <span>
#include <vector>

#include "plan/plan.h"

namespace hr {

/// Runs plans step by step. It holds the working memory of one run at a time, and keeps it for the next.
class Executor {
 public:
  std::vector<Tensor> run(const Plan& plan, const Backend& backend, Threads threads,
                          std::span<const void* const> inputs, const Labels& labels);
  int64_t arena_bytes() const { return arena_bytes_; }

 private:
  std::shared_ptr<std::byte> arena_;
  int64_t arena_bytes_ = 0;
  std::vector<ir::Operand> operands_;
};

/// Compiles and runs one node on its own, into `output`.
void run_node(const ir::Program& program, const ir::Node& node, std::span<const ir::Operand> inputs,
              void* output, const Backend& backend, Threads threads);

}  // namespace hr
