#include "engine/run/async_launcher.h"

#include <algorithm>
#include <mutex>
#include <optional>
#include <utility>

#include "base/tensor_access.h"
#include "engine/run/buffers.h"
#include "engine/task_queue.h"

namespace hr {

// The inputs that are not frozen, checked and in order, with copies of the host inputs. `given` is emptied,
// so that a tensor which the caller has handed over has one owner again.
static std::vector<Datum> take_inputs(const InputBindings& bindings, RunInputs& given) {
  RunArguments arguments(bindings.graph());
  arguments.set_inputs(bindings, given);
  std::vector<Datum> inputs;
  inputs.reserve(arguments.refs().size());
  for (size_t i = 0; i < arguments.refs().size(); ++i) {
    if (bindings.frozen(i) != nullptr) continue;
    Datum& input = inputs.emplace_back(arguments.refs()[i].to_datum());
    if (!bindings.is_host_input(i)) continue;
    for (Tensor& tensor : tensors_in(input)) tensor = tensor.clone();
  }
  given = {};
  return inputs;
}

static size_t bytes_of_inputs(const std::vector<Datum>& inputs) {
  size_t bytes = 0;
  for (const Datum& input : inputs) {
    for (const Tensor& tensor : DatumRef(input).tensors()) bytes += tensor.byte_size();
  }
  return bytes;
}

static bool overlaps_any(const Tensor& input,
                         const std::vector<std::shared_ptr<std::vector<Tensor>>>& lists) {
  const auto overlaps_input = [&](const Tensor& buffer) { return overlap(input, buffer); };
  return std::ranges::any_of(
      lists, [&](const auto& buffers) { return buffers && std::ranges::any_of(*buffers, overlaps_input); });
}

// A run that has ended leaves a null.
std::vector<std::shared_ptr<AsyncLauncher::Buffers>> AsyncLauncher::pending_buffers() {
  std::vector<std::shared_ptr<Buffers>> lists;
  const std::lock_guard lock(mutex_);
  for (const std::weak_ptr<Buffers>& buffers : pending_) lists.push_back(buffers.lock());
  return lists;
}

// An input that an earlier run is yet to write is not copied, since it must be read after that run.
void AsyncLauncher::copy_changeable(std::vector<Datum>& inputs) {
  std::optional<std::vector<std::shared_ptr<Buffers>>> pending;
  for (Datum& input : inputs) {
    for (Tensor& tensor : tensors_in(input)) {
      if (!TensorAccess::may_change(tensor) || TensorAccess::is_sole_owner(tensor)) continue;
      if (!pending) pending = pending_buffers();
      if (!overlaps_any(tensor, *pending)) tensor = tensor.clone();
    }
  }
}

Stream AsyncLauncher::default_stream_for(const std::shared_ptr<Buffers>& buffers) {
  const std::lock_guard lock(mutex_);
  if (TaskQueue::of(default_stream_).is_forked()) default_stream_ = Stream();
  std::erase_if(pending_, [](const auto& earlier) { return earlier.expired(); });
  if (!buffers->empty()) pending_.push_back(buffers);
  return default_stream_;
}

Future AsyncLauncher::launch(std::shared_ptr<Runner> runner, std::shared_ptr<LoadedState> loaded,
                             RunInputs inputs, RunOptions options) {
  std::vector<Datum> owned = take_inputs(loaded->bindings, inputs);
  const auto buffers = std::make_shared<Buffers>(std::move(options.outputs));
  if (!buffers->empty()) check_buffers(loaded->bindings.graph(), *buffers);
  if (!options.stream) {
    copy_changeable(owned);
    options.stream = default_stream_for(buffers);
  }

  const size_t bytes = bytes_of_inputs(owned);
  RunRequest request = {.inputs = std::move(owned), .buffers = buffers_if_any(*buffers)};
  auto work = [runner = std::move(runner), loaded = std::move(loaded), request = std::move(request),
               buffers] {
    std::vector<Datum> outputs = runner->run(*loaded, request);
    if (request.buffers) outputs.assign(buffers->begin(), buffers->end());
    return outputs;
  };
  return TaskQueue::of(*options.stream).push(std::move(work), std::move(options.callback), bytes);
}

}  // namespace hr
