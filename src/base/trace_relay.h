// Events on their way from the process that recorded them to the one that writes the profile.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/trace.h"

namespace hr::trace {

/// The recording process's end.
class Sender {
 public:
  /// All that is new, for the receiver's recording of that number. `label` names this process, and the
  /// receiver may know the flow `shared` already.
  std::string take(uint64_t receiver, const std::string& label, Subject shared = 0);

 private:
  /// This process's and the receiver's, when `described_` descriptions had been sent.
  std::pair<uint64_t, uint64_t> recordings_;
  size_t described_ = 0;
};

/// How far another process's clock is ahead. No answer comes before its question, so each exchange bounds
/// that; it is taken as 0 while it can be, as it is on one machine.
class ClockOffset {
 public:
  /// `asked` and `heard` are on this clock, and the two between them on the other.
  void observe(Time asked, Time arrived, Time answered, Time heard);
  Time to_own(Time theirs) const { return theirs - offset_; }

 private:
  Time least_ = INT64_MIN;
  Time most_ = INT64_MAX;
  Time offset_ = 0;
};

/// The writing process's end, one for each Sender.
class Receiver {
 public:
  /// Moves an event of the shared flow to its place here, or gives false to drop it.
  using Placer = std::function<bool(Event&)>;

  ClockOffset clock;
  void add(std::string_view bytes, const Placer& place = {});

 private:
  Subject local_subject(Subject theirs) const;
  bool translate(Event& event) const;

  std::vector<Subject> subjects_;
};

}  // namespace hr::trace
