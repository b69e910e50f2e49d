#pragma once

#include <span>

#include "flow/runtime/stage_policy.h"

namespace hr::flow {

/// One call of a stage's function or model. What it emits lands in `outputs`.
class NodeCall : public FlowCall {
 public:
  NodeCall(const StageLayout& stage, Tag& tag, std::span<const Message> inputs, std::span<Message> outputs)
      : stage_(stage), tag_(tag), inputs_(inputs), outputs_(outputs) {}

  /// For a placed stage, `object` is its Worker.
  void run(void* object) {
    if (stage_.placed) {
      run_on(*static_cast<Worker*>(object));
    } else if (const FunctionPp::Definition* function = stage_.function()) {
      function->call(object, *this);
    } else {
      run_model();
    }
  }

  int64_t id() const override { return tag_.id; }
  std::span<const Message> inputs() const override { return inputs_; }
  size_t output_count() const override { return stage_.outputs; }
  const Header& header() const override { return tag_.details().header; }
  void set_header(Header header) override;
  void emit_all(std::span<Message> outputs) override;

 protected:
  void check_count(std::span<const Message> outputs) const;

  const StageLayout& stage_;
  Tag& tag_;

 private:
  void run_model();
  void run_on(Worker& worker);

  std::span<const Message> inputs_;
  std::span<Message> outputs_;
  bool has_emitted_ = false;
};

/// Runs `calls` inside the function's `around_calls`, if it has one.
void with_call_scope(const StageLayout& stage, Work& work, Context& context,
                     const InterruptScope::Action& calls);

}  // namespace hr::flow
