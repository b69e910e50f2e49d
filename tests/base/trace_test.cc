#include "base/trace.h"

#include <linux/perf_event.h>

#include <thread>

#include "base/counters.h"
#include "base/memory.h"
#include "base/trace_relay.h"
#include "support.h"

namespace hr::trace {
namespace {

int64_t events_in(const Recording& recording) {
  int64_t count = 0;
  for (const Lane& lane : recording.lanes) count += std::ssize(lane.events);
  return count;
}

TEST(Trace, EveryEventIsKeptOrCountedAndNoneIsRecordedWhileOff) {
  for (const int64_t room : {1000, 100'000}) {
    const Span before(kCalls, "off");
    start(kCalls, room);
    {
      std::vector<std::jthread> threads;
      for (int i = 0; i < 4; ++i)
        threads.emplace_back([] {
          for (int n = 0; n < 1000; ++n) {
            const Span recorded(kCalls, "on");
            const Span switched_off(kQueues, "off");
          }
        });
    }
    const Recording recording = stop();
    EXPECT_EQ(events_in(recording) + recording.lost, 4000);
    EXPECT_LE(events_in(recording), room);
    EXPECT_EQ(recording.lost > 0, room < 4000);
  }
}

TEST(Trace, NoEventRefersToAnEarlierRecording) {
  const Handle handle;
  const std::jthread writer([&](const std::stop_token& token) {
    while (!token.stop_requested())
      const Span span(kRuns, [&] { return Event{Kind::kRun, 0, "", handle.get([] { return "model"; })}; });
  });
  for (int round = 0; round < 200; ++round) {
    start(kRuns, 1000);
    subject_for("first");
    const Recording recording = stop();
    for (const Lane& lane : recording.lanes) {
      for (const Event& event : lane.events) ASSERT_EQ(recording.about<std::string>(event.subject), "model");
    }
  }
}

TEST(Trace, AnotherClockIsFoundFromRoundTripsAndFollowedAsItDrifts) {
  ClockOffset same, ahead;
  same.observe(100, 190, 195, 200);
  EXPECT_EQ(same.to_own(150), 150);
  // 5,000 ahead. The first exchange has a quick question, and the second a quick answer.
  ahead.observe(100, 5102, 5110, 200);
  EXPECT_NEAR(ahead.to_own(6000), 1000, 46);
  ahead.observe(300, 5390, 5398, 400);
  EXPECT_EQ(ahead.to_own(6000), 1000);
  ahead.observe(500, 5601, 5609, 510);
  EXPECT_EQ(ahead.to_own(6000), 900);
}

// With the system's software events, which machines without hardware counters have too.
TEST(Counters, ReadAGroupOfThisThreadsEvents) {
  const Counters counters(PERF_TYPE_SOFTWARE, {PERF_COUNT_SW_TASK_CLOCK, PERF_COUNT_SW_PAGE_FAULTS,
                                               PERF_COUNT_SW_EMULATION_FAULTS});
  if (!counters.refusal().empty()) GTEST_SKIP() << counters.refusal();
  const Counters::Values before = counters.read().value();
  const std::shared_ptr<std::byte> fresh = allocate_pages(8 << 20);
  std::fill_n(fresh.get(), 8 << 20, std::byte{1});
  const Counters::Values after = counters.read().value();
  EXPECT_GT(after[0], before[0]);
  EXPECT_GE(after[1], before[1] + 4);
  EXPECT_EQ(after[2], before[2]);
}

}  // namespace
}  // namespace hr::trace
