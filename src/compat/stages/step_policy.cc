#include "compat/stages/step_policy.h"

#include <exception>

#include "base/log.h"
#include "base/text.h"

namespace hr::compat {
namespace {

class StepProcessor final : public flow::Processor {
 public:
  explicit StepProcessor(const std::function<void()>& step) : step_(step) {}

  // A step turns its own failures into messages, so what still comes out of it has nowhere to go.
  void process(flow::Work&, flow::Context& context) override {
    try {
      step_();
    } catch (const std::exception& error) {
      if (!context.is_cancelled()) log(LogLevel::kWarning, join("a message was lost: ", error.what()));
    }
  }

 private:
  const std::function<void()>& step_;
};

}  // namespace

std::unique_ptr<flow::Processor> StepPolicy::make_processor(void*) const {
  return std::make_unique<StepProcessor>(step_);
}

flow::Time StepPolicy::ready_at(const flow::Join& inputs) const {
  return is_step_requested_ ? flow::Time::min() : time_of_next_set(inputs.queues(), pairing_);
}

int64_t StepPolicy::begin_task(const flow::Join&, flow::Clock::duration) {
  is_step_requested_ = false;
  return 0;  // The scheduler is to take no rows for it.
}

}  // namespace hr::compat
