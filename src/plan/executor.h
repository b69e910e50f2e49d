#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/trace.h"
#include "plan/plan.h"

namespace hr {

/// How a run's steps are recorded.
struct Tracing {
  trace::Subject plan = 0;
  bool is_first_run = false;
  bool is_on = false;

  trace::Event event(int32_t step) const {
    return {trace::Kind::kKernel, step, "", plan, is_first_run ? 1 : 0};
  }
};

/// Runs plans step by step. It holds the working memory of one run at a time, and keeps it for the next.
class Executor {
 public:
  std::vector<Tensor> run(const Plan& plan, const Backend& backend, Threads threads,
                          std::span<const void* const> inputs, const Labels& labels,
                          const Tracing& tracing = {});
  /// The same, into memory of the right sizes. After `reserve` it allocates nothing itself.
  void run_into(const Plan& plan, const Backend& backend, Threads threads,
                std::span<const void* const> inputs, std::span<void* const> outputs, const Labels& labels,
                const Tracing& tracing = {});

  /// Takes now what running `plan` needs.
  void reserve(const Plan& plan);
  /// Makes the system supply the arena's pages.
  void touch_arena();
  /// Works in `memory`, which the caller keeps alive, and refuses plans that need more.
  void use_arena(std::span<std::byte> memory);
  int64_t arena_bytes() const { return arena_bytes_; }

 private:
  std::shared_ptr<std::byte> arena_;
  int64_t arena_bytes_ = 0;
  bool is_borrowed_ = false;
  std::vector<ir::Operand> operands_;
};

/// Compiles and runs one node on its own, into `output`.
void run_node(const ir::Program& program, const ir::Node& node, std::span<const ir::Operand> inputs,
              void* output, const Backend& backend, Threads threads);

}  // namespace hr
