// Windows by count and by time.
#include <algorithm>
#include <deque>
#include <map>
#include <utility>

#include "base/fail.h"
#include "base/shape.h"
#include "flow/stages/processors.h"
#include "flow/stages/stacking.h"

namespace hr::flow {
namespace {

// Skipped and failed messages wait behind a part-filled window, to keep results in feed order. Past
// this many they go ahead, to keep memory bounded.
constexpr size_t kMaxHeldBack = 1024;

// What must be equal for values to be stacked. Values that are not tensors of numbers are listed instead.
struct ValueType {
  std::optional<DType> dtype;
  Shape shape;
  bool operator==(const ValueType&) const = default;
};
using ValueTypes = std::vector<ValueType>;

std::string describe_types(const ValueTypes& types) {
  std::string text;
  for (const ValueType& type : types) {
    if (!text.empty()) text += " and ";
    text += type.dtype ? join(*type.dtype, " ", type.shape) : "not a tensor";
  }
  return text;
}

struct WindowMember {
  Tag tag;
  Messages values;
  const Header& header() const { return tag.details().header; }
};

// The windows of one caller.
class Windows {
 public:
  explicit Windows(const StageLayout& stage)
      : stage_(stage),
        by_count_(std::get_if<CountBatch>(&std::get<Window>(stage.task))),
        by_time_(std::get_if<TimeBatch>(&std::get<Window>(stage.task))) {}

  Time deadline() const { return deadline_; }

  void add(Tag tag, std::span<Message> values, Work& work) {
    const bool is_last = tag.details().header.end_of_segment || tag.details().header.end_of_stream;
    take(std::move(tag), values, work);
    if (is_last) close(work.out);
  }

  // Sends a short window if it has a member that no window has carried yet, and starts afresh.
  void close(Rows& out) {
    if (unsent_members_ > 0) emit(out);
    members_.clear();
    to_skip_ = 0;
    release(out, 0);
  }

 private:
  void take(Tag tag, std::span<Message> values, Work& work) {
    if (tag.kind == Tag::kValue && to_skip_ > 0) {
      --to_skip_;
      tag.kind = Tag::kSkipped;
    }
    try {
      if (tag.kind == Tag::kValue) admit(tag, values, work.out);
    } catch (...) {
      fail_tag(tag, stage_);
      ++work.counts.failed;
    }
    if (tag.kind != Tag::kValue) {
      tag.bypassed = true;
      held_back_.push_back(std::move(tag));
      release(work.out, unsent_members_ > 0 ? kMaxHeldBack : 0);
      return;
    }
    release(work.out, 0);
    members_.push_back({std::move(tag), Messages(values.begin(), values.end())});
    if (unsent_members_ == 0 && by_count_ != nullptr && by_count_->timeout_ms)
      deadline_ = after(Clock::now(), Milliseconds(*by_count_->timeout_ms));
    ++unsent_members_;
    if (!is_full()) return;
    emit(work.out);
    const int64_t held = std::ssize(members_);
    const int64_t stride = by_count_ != nullptr ? by_count_->stride.value_or(held) : held;
    members_.erase(members_.begin(), members_.begin() + std::min(stride, held));
    to_skip_ = std::max<int64_t>(stride - held, 0);
  }

  int64_t join_axis(const Shape& shape) const {
    const int64_t axis = *by_time_->axis;
    const int64_t rank = std::ssize(shape);
    if (axis < -rank || axis >= rank)
      fail<InputError>("the window joins along axis ", axis, ", which shape ", shape, " lacks");
    return axis < 0 ? axis + rank : axis;
  }

  bool joins_along_axis() const { return by_time_ != nullptr && by_time_->axis; }

  ValueType type_of(const Message& value) const {
    const bool needs_tensor = joins_along_axis() || (by_count_ != nullptr && by_count_->pad);
    const Tensor* tensor = needs_tensor ? &value.tensor() : value.find<Tensor>();
    if (tensor == nullptr || (!needs_tensor && tensor->dtype() == DType::kString)) return {};
    ValueType type = {tensor->dtype(), tensor->shape()};
    if (joins_along_axis()) type.shape[join_axis(type.shape)] = 0;
    return type;
  }

  // Throws if the message cannot join.
  void admit(const Tag& tag, std::span<const Message> values, Rows& out) {
    if (by_time_ != nullptr && by_time_->span) check_stamps(tag.details().header);
    ValueTypes types;
    for (const Message& value : values) types.push_back(type_of(value));
    if (!members_.empty() && types != types_) {
      // One misfit is a bad message. A second like it means that the stream has changed.
      if (types != refused_types_) {
        refused_types_ = types;
        fail<InputError>("it is ", describe_types(types), ", but the window that it would join holds ",
                         describe_types(types_));
      }
      close(out);
    }
    types_ = std::move(types);
    refused_types_.clear();
  }

  static void check_stamps(const Header& header) {
    if (!header.start_time)
      fail<InputError>("a TimeBatch needs time stamps; feed the message with a start_time");
    if (header.end_time && *header.end_time < *header.start_time) {
      fail<InputError>("its end_time ", *header.end_time, " is before its start_time ", *header.start_time);
    }
  }

  static std::optional<int64_t> end_of(const Header& header) {
    return header.end_time ? header.end_time : header.start_time;
  }

  bool is_full() const {
    if (by_count_ != nullptr) return std::ssize(members_) == by_count_->size;
    if (!by_time_->span) return false;
    const int64_t start = *members_.front().header().start_time;
    const int64_t end = *end_of(members_.back().header());
    if (end < start) return false;
    // Unsigned, because the difference of two time stamps may not fit an int64.
    const uint64_t covered = static_cast<uint64_t>(end) - static_cast<uint64_t>(start);
    return covered >= static_cast<uint64_t>(*by_time_->span);
  }

  Message stacked(size_t input, int64_t padding) const {
    Messages list;
    for (const WindowMember& member : members_) list.push_back(member.values[input]);
    if (!types_[input].dtype) return Message::of(std::move(list));
    std::vector<Tensor> parts;
    for (const Message& value : list) parts.push_back(value.tensor());
    if (joins_along_axis()) return join_along(parts, join_axis(parts[0].shape()));
    Shape shape = parts[0].shape();
    shape.insert(shape.begin(), 1);
    for (Tensor& part : parts) part = part.reshaped(shape);
    shape[0] = padding;
    if (padding > 0) parts.push_back(Tensor::zeros(parts[0].dtype(), shape));
    return join_along(parts, 0);
  }

  void emit(Rows& out) {
    const std::span<Message> values = out.add(Tag(members_.back().tag));
    Details& details = out.tags.back().edit();
    details.members.clear();
    details.window_size = std::ssize(members_);
    for (const WindowMember& member : members_) {
      const std::vector<int64_t>& inner = member.tag.details().members;
      if (inner.empty()) details.members.push_back(member.tag.id);
      details.members.insert(details.members.end(), inner.begin(), inner.end());
    }
    details.header.end_time = end_of(details.header);
    details.header.start_time = members_.front().header().start_time;
    details.header.padding =
        by_count_ != nullptr && by_count_->pad ? by_count_->size - std::ssize(members_) : 0;
    try {
      for (size_t i = 0; i < values.size(); ++i) values[i] = stacked(i, details.header.padding);
    } catch (...) {
      std::ranges::fill(values, Message());
      fail_tag(out.tags.back(), stage_);
    }
    unsent_members_ = 0;
    deadline_ = Time::max();
  }

  // Sends on the oldest of the messages that were held back, until `keep` are left.
  void release(Rows& out, size_t keep) {
    while (held_back_.size() > keep) {
      out.add(std::move(held_back_.front()));
      held_back_.pop_front();
    }
  }

  const StageLayout& stage_;
  const CountBatch* by_count_;
  const TimeBatch* by_time_;
  std::deque<WindowMember> members_;
  std::deque<Tag> held_back_;
  /// Of the members, and of the last message that was refused for having others.
  ValueTypes types_;
  ValueTypes refused_types_;
  /// How many members no window has carried yet.
  int64_t unsent_members_ = 0;
  /// How many messages fall into the gap that a stride larger than the size leaves.
  int64_t to_skip_ = 0;
  Time deadline_ = Time::max();
};

// A window never joins the messages of two callers.
class WindowProcessor final : public Processor {
 public:
  explicit WindowProcessor(const StageLayout& stage) : stage_(stage), depth_(stage.input_depth()) {}

  void process(Work& work, Context&) override {
    ByCaller& by_caller = by_lane_[work.request];
    for (size_t row = 0; row < work.in.size(); ++row) add_row(by_caller, work, row);
    close_due(by_caller, Clock::now(), work.out);
    for (const auto& [caller, windows] : by_caller) work.wake_at = std::min(work.wake_at, windows.deadline());
    if (by_caller.empty()) by_lane_.erase(work.request);
  }

 private:
  using ByCaller = std::map<const Caller*, Windows>;

  void add_row(ByCaller& by_caller, Work& work, size_t row) const {
    Tag& tag = work.in.tags[row];
    const Caller* caller = tag.caller;
    const bool is_callers_last = tag.kind == Tag::kFlush || (work.request != nullptr && tag.depth == 0);
    Windows& windows = by_caller.try_emplace(caller, stage_).first->second;
    if (tag.is_message_at(depth_)) {
      windows.add(std::move(tag), work.in.at(row), work);
      if (is_callers_last) windows.close(work.out);
    } else {
      // Nor does a window span the parts of two messages, so that they can still be gathered.
      windows.close(work.out);
      if (tag.kind == Tag::kClose) close_due(by_caller, Time::max(), work.out);
      work.out.add(std::move(tag));
    }
    if (is_callers_last) by_caller.erase(caller);
  }

  static void close_due(ByCaller& by_caller, Time now, Rows& out) {
    for (auto& [caller, windows] : by_caller) {
      if (now >= windows.deadline()) windows.close(out);
    }
  }

  const StageLayout& stage_;
  const int depth_;
  /// By Work::request.
  std::map<const Caller*, ByCaller> by_lane_;
};

}  // namespace

std::unique_ptr<Processor> make_window_processor(const StageLayout& stage) {
  return std::make_unique<WindowProcessor>(stage);
}

}  // namespace hr::flow
