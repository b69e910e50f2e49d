#include "base/trace_relay.h"

#include <algorithm>
#include <mutex>
#include <numeric>
#include <set>

#include "base/archive.h"

namespace hr::trace {
namespace {

struct Parcel {
  uint64_t receiver = 0;
  Subject shared = 0;
  size_t described_before = 0;
  std::vector<Description> descriptions;
  std::vector<Lane> lanes;
  int64_t lost = 0;
};

// Stands for another process's literal. There are only as many as the library has.
const char* intern(const std::string& text) {
  static auto& mutex = *new std::mutex;
  static auto& texts = *new std::set<std::string>;
  const std::lock_guard lock(mutex);
  return texts.insert(text).first->c_str();
}

template <class Direction>
struct ParcelArchive : Direction {
  // clang-format off
  HR_MEMBERS(Parcel, receiver, shared, described_before, descriptions, lanes, lost)
  HR_MEMBERS(Lane, thread, name, events)
  HR_MEMBERS(StepInfo::Operand, dtype, shape, format, is_weight, bytes)
  HR_MEMBERS(StepInfo, names, type, kernel, inputs, outputs, is_product, flops, bytes, scratch_bytes, device_peak, phase)
  HR_MEMBERS(PlanInfo, model, threads, has_fixed_shapes, steps)
  HR_MEMBERS(FlowInfo::Node, name, task, replicas, is_function, is_model, batches, is_placed)
  HR_MEMBERS(FlowInfo::Queue, name, writer, reader, capacity)
  HR_MEMBERS(FlowInfo, nodes, queues)
  // clang-format on

  void transfer_custom(const char*& literal) {
    constexpr bool kReads = std::is_same_v<Direction, archive::Reader>;
    std::string text = kReads ? "" : literal;
    archive::transfer(*this, text);
    if (kReads) literal = intern(text);
  }
  void transfer_custom(Event& event) {
    this->bytes(&event, sizeof(event));
    transfer_custom(event.name);
  }
};

void move_to_local_clock(Event& event, const ClockOffset& clock) {
  event.start = clock.to_own(event.start);
  event.end = clock.to_own(event.end);
  if (event.kind == Kind::kShare) event.a = clock.to_own(event.a);
  if (event.kind == Kind::kStreamTask) event.b = clock.to_own(event.b);
}

}  // namespace

std::string Sender::take(uint64_t receiver, const std::string& label, Subject shared) {
  const std::pair recordings(current_recording(), receiver);
  if (recordings.first == 0 || receiver == 0) return "";
  if (recordings != recordings_) described_ = 0;
  recordings_ = recordings;
  Recording part = drain(described_);
  for (Lane& lane : part.lanes) lane.name = join(label, ": ", lane.name);
  Parcel parcel = {receiver, shared, described_, std::move(part.descriptions), std::move(part.lanes),
                   part.lost};
  described_ += parcel.descriptions.size();
  ParcelArchive<archive::Writer> out;
  archive::transfer(out, parcel);
  return std::move(out.written);
}

void ClockOffset::observe(Time asked, Time arrived, Time answered, Time heard) {
  const Time least = answered - heard;
  const Time most = arrived - asked;
  // Clocks drift, so old bounds may no longer hold.
  const bool agrees = least <= most_ && most >= least_;
  least_ = agrees ? std::max(least_, least) : least;
  most_ = agrees ? std::min(most_, most) : most;
  if (offset_ < least_ || offset_ > most_) offset_ = std::midpoint(least_, most_);
}

Subject Receiver::local_subject(Subject theirs) const {
  const size_t number = Recording::number_of(theirs);
  return number == 0 || number > subjects_.size() ? 0 : subjects_[number - 1];
}

bool Receiver::translate(Event& event) const {
  event.subject = local_subject(event.subject);
  if (event.kind != Kind::kCompile && event.kind != Kind::kCacheLookup) return true;
  event.a = static_cast<int64_t>(local_subject(event.a));
  return event.a != 0;
}

void Receiver::add(std::string_view bytes, const Placer& place) {
  if (bytes.empty()) return;
  Parcel parcel;
  ParcelArchive<archive::Reader> in = {{bytes}};
  archive::transfer(in, parcel);
  if (parcel.receiver != current_recording()) return;
  subjects_.resize(parcel.described_before);
  for (Description& description : parcel.descriptions) {
    if (auto* plan = std::get_if<PlanInfo>(&description)) plan->model = local_subject(plan->model);
    subjects_.push_back(subject_of(std::move(description)));
  }
  for (Lane& lane : parcel.lanes) {
    std::vector<Event> kept;
    for (Event& event : lane.events) {
      move_to_local_clock(event, clock);
      const bool is_shared = parcel.shared != 0 && event.subject == parcel.shared;
      const bool is_kept = is_shared ? place(event) : translate(event);
      if (is_kept) kept.push_back(event);
    }
    lane.events = std::move(kept);
  }
  merge(parcel.receiver, std::move(parcel.lanes), parcel.lost);
}

}  // namespace hr::trace
