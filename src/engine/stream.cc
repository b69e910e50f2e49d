#include "headrace/stream.h"

#include <utility>

#include "base/fail.h"
#include "engine/task_queue.h"

namespace hr {

bool Event::is_done() const { return task_->is_done(); }

void Event::synchronize(Timeout timeout) const { task_->wait(timeout); }

std::vector<Datum> Future::get_any(Timeout timeout) const {
  task_->wait(timeout);
  task_->is_reported = true;
  if (task_->error) std::rethrow_exception(task_->error);
  return task_->outputs;
}

std::vector<Tensor> Future::get(Timeout timeout) const {
  std::vector<Tensor> tensors;
  for (Datum& output : get_any(timeout)) {
    if (!std::holds_alternative<Tensor>(output))
      fail<ModelError>("output ", tensors.size(), " is not a tensor, so only get_any can give it");
    tensors.push_back(std::get<Tensor>(std::move(output)));
  }
  return tensors;
}

std::exception_ptr Future::error() const { return is_done() ? task_->error : nullptr; }

Stream::Stream() : queue_(std::make_shared<TaskQueue>()) {}

void Stream::synchronize(Timeout timeout) const { queue_->synchronize(timeout); }

Event Stream::record() const { return queue_->push({}); }

void Stream::wait(const Event& event) const {
  enqueue([event] { event.synchronize(); });
}

void Stream::enqueue(std::function<void()> function) const {
  if (!function) fail<InputError>("enqueue needs a function");
  queue_->push([function = std::move(function)] {
    function();
    return std::vector<Datum>();
  });
}

}  // namespace hr
