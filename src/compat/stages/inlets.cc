#include "compat/stages/inlets.h"

namespace hr::compat {
namespace {

template <class T>
std::optional<T> attribute_of(const Definition& node, const std::string& name) {
  const Attr* found = node.find(name);
  if (found != nullptr && !std::holds_alternative<T>(*found))
    fail<ModelError>("its attribute ", quote(name), " is of the wrong type");
  return found != nullptr ? std::optional(std::get<T>(*found)) : std::nullopt;
}

}  // namespace

void apply_queue_attributes(const Definition& node, flow::Inlet& inlet) {
  const auto depth = attribute_of<int64_t>(node, "_flow_attr_depth");
  const auto policy = attribute_of<ge::AscendString>(node, "_flow_attr_enqueue_policy");
  if (!attribute_of<bool>(node, "_flow_attr").value_or(false)) {
    if (depth || policy)
      warn(join("the queue attributes of ", describe(node), " have no effect unless \"_flow_attr\" is true"));
    return;
  }
  inlet.capacity = depth.value_or(inlet.capacity);
  if (inlet.capacity < 1 || inlet.capacity > 1 << 30)
    fail<ModelError>("\"_flow_attr_depth\" is ", inlet.capacity, ", but must be from 1 to ", 1 << 30);
  if (policy && *policy != "FIFO" && *policy != "OVERWRITE")
    fail<ModelError>("the enqueue policy is ", quote(text_of(*policy)),
                     ", but must be \"FIFO\" or \"OVERWRITE\"");
  if (policy) inlet.overflow = *policy == "FIFO" ? Overflow::kBlock : Overflow::kDropOldest;
}

Window window_of(const Definition::Batching& batching) {
  if (const auto* count = std::get_if<ge::dflow::CountBatch>(&batching)) {
    return CountBatch{count->batch_size, count->slide_stride > 0 ? count->slide_stride : count->batch_size,
                      count->timeout > 0 ? std::optional<double>(count->timeout) : std::nullopt,
                      count->padding && !count->drop_remainder};
  }
  const auto& time = std::get<ge::dflow::TimeBatch>(batching);
  const auto given = [](int64_t value) { return value >= 0 ? std::optional(value) : std::nullopt; };
  return TimeBatch{given(time.time_window), given(time.batch_dim)};
}

std::function<bool(const flow::Tag&)> fullness_test(const Definition::Batching& batching) {
  if (!std::visit([](const auto& batch) { return batch.drop_remainder; }, batching)) return nullptr;
  if (const auto* count = std::get_if<ge::dflow::CountBatch>(&batching))
    return [size = count->batch_size](const flow::Tag& tag) { return tag.details().window_size == size; };
  return [span = std::get<ge::dflow::TimeBatch>(batching).time_window](const flow::Tag& tag) {
    return span < 0 || *tag.details().header.end_time - *tag.details().header.start_time >= span;
  };
}

}  // namespace hr::compat
