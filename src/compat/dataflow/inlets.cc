#include "compat/dataflow/inlets.h"

#include <optional>
#include <variant>

namespace hr::compat {
namespace {

constexpr int64_t kMaxQueueDepth = 1 << 30;

template <class T>
std::optional<T> typed_attribute(const OperatorDefinition& node, const std::string& name) {
  const Attr* found = node.find_attribute(name);
  if (found == nullptr) return std::nullopt;
  if (!std::holds_alternative<T>(*found))
    fail<ModelError>("its attribute ", quote(name), " is of the wrong type");
  return std::get<T>(*found);
}

Overflow overflow_from(const ge::AscendString& policy) {
  if (policy == "FIFO") return Overflow::kBlock;
  if (policy == "OVERWRITE") return Overflow::kDropOldest;
  fail<ModelError>("the enqueue policy is ", quote(text_of(policy)),
                   ", but must be \"FIFO\" or \"OVERWRITE\"");
}

std::optional<int64_t> unless_negative(int64_t value) {
  return value >= 0 ? std::optional(value) : std::nullopt;
}

bool drops_remainder(const Batching& batching) {
  return std::visit([](const auto& batch) { return batch.drop_remainder; }, batching);
}

bool is_full_batch(const Batching& batching, const flow::Details& details) {
  if (const auto* count = std::get_if<ge::dflow::CountBatch>(&batching))
    return details.window_size == count->batch_size;
  const int64_t window = std::get<ge::dflow::TimeBatch>(batching).time_window;
  return window < 0 || *details.header.end_time - *details.header.start_time >= window;
}

}  // namespace

void apply_queue_attributes(const OperatorDefinition& node, flow::Inlet& inlet) {
  const auto depth = typed_attribute<int64_t>(node, ge::dflow::ATTR_NAME_FLOW_ATTR_DEPTH);
  const auto policy = typed_attribute<ge::AscendString>(node, ge::dflow::ATTR_NAME_FLOW_ATTR_ENQUEUE_POLICY);
  const bool is_enabled = typed_attribute<bool>(node, ge::dflow::ATTR_NAME_FLOW_ATTR).value_or(false);
  if (!is_enabled) {
    if (depth || policy)
      warn_once(
          join("the queue attributes of ", describe(node), " have no effect unless \"_flow_attr\" is true"));
    return;
  }
  if (depth) {
    if (*depth < 1 || *depth > kMaxQueueDepth)
      fail<ModelError>("\"_flow_attr_depth\" is ", *depth, ", but must be from 1 to ", kMaxQueueDepth);
    inlet.capacity = *depth;
  }
  if (policy) inlet.overflow = overflow_from(*policy);
}

Window window_of(const Batching& batching) {
  if (const auto* time = std::get_if<ge::dflow::TimeBatch>(&batching))
    return TimeBatch{unless_negative(time->time_window), unless_negative(time->batch_dim)};
  const auto& count = std::get<ge::dflow::CountBatch>(batching);
  const int64_t stride = count.slide_stride > 0 ? count.slide_stride : count.batch_size;
  const std::optional<double> timeout_ms =
      count.timeout > 0 ? std::optional<double>(count.timeout) : std::nullopt;
  const bool pads = count.padding && !count.drop_remainder;
  return CountBatch{count.batch_size, stride, timeout_ms, pads};
}

TagFilter remainder_filter(const Batching& batching) {
  if (!drops_remainder(batching)) return nullptr;
  return [batching](const flow::Tag& tag) {
    const bool is_batch = !tag.bypassed && tag.kind == flow::Tag::kValue;
    return !is_batch || is_full_batch(batching, tag.details());
  };
}

}  // namespace hr::compat
