#include "plan/heft.h"

#include "plan/times.h"
#include "support.h"

namespace hr::heft {
namespace {

using testing::ElementsAre;
using Row = std::tuple<int, double, double>;

std::vector<Row> rows_of(const std::vector<Slot>& slots) {
  std::vector<Row> rows;
  for (const Slot& slot : slots) rows.emplace_back(slot.processor, slot.start, slot.end);
  return rows;
}

// The graph, the ranks and the schedule are those of the paper's example.
TEST(Heft, TheExampleOfTopcuogluHaririAndWu) {
  const std::vector<Task> tasks = {{{14, 16, 9}},
                                   {{13, 19, 18}, {{0, 18}}},
                                   {{11, 13, 19}, {{0, 12}}},
                                   {{13, 8, 17}, {{0, 9}}},
                                   {{12, 13, 10}, {{0, 11}}},
                                   {{13, 16, 9}, {{0, 14}}},
                                   {{7, 15, 11}, {{2, 23}}},
                                   {{5, 11, 14}, {{1, 19}, {3, 27}, {5, 15}}},
                                   {{18, 12, 20}, {{1, 16}, {3, 23}, {4, 13}}},
                                   {{21, 7, 16}, {{6, 17}, {7, 11}, {8, 13}}}};
  const std::vector<Slot> slots = schedule(tasks);
  const double ranks[] = {108, 77, 80, 80, 69, 63.333, 42.667, 35.667, 44.333, 14.667};
  for (size_t i = 0; i < slots.size(); ++i) EXPECT_NEAR(slots[i].rank, ranks[i], 0.001);
  EXPECT_THAT(rows_of(slots),
              ElementsAre(Row(2, 0, 9), Row(0, 27, 40), Row(2, 9, 28), Row(1, 18, 26), Row(2, 28, 38),
                          Row(1, 26, 42), Row(2, 38, 49), Row(0, 57, 62), Row(1, 56, 68), Row(1, 73, 80)));
}

// Task 1 waits on processor 0 until 10 + 5. In that gap 9 and then 6 fit, but 7 after the 9 does not.
TEST(Heft, ALaterTaskTakesAnIdleGapThatFits) {
  const std::vector<Task> tasks = {{{std::nullopt, 10}},
                                   {{20, std::nullopt}, {{0, 5}}},
                                   {{9, std::nullopt}},
                                   {{7, std::nullopt}},
                                   {{6, std::nullopt}}};
  EXPECT_THAT(rows_of(schedule(tasks)),
              ElementsAre(Row(1, 0, 10), Row(0, 15, 35), Row(0, 0, 9), Row(0, 35, 42), Row(0, 9, 15)));
}

// Side by side, the slow processor still ends the second branch sooner: 1 + 2 + 12 against 1 + 10 + 10.
TEST(Heft, ASlowProcessorPaysOnlyIfTheyOverlap) {
  const std::vector<Task> tasks = {{{1, std::nullopt}}, {{10, 13}, {{0, 2}}}, {{10, 12}, {{0, 2}}}};
  EXPECT_THAT(rows_of(schedule(tasks)), ElementsAre(Row(0, 0, 1), Row(0, 1, 11), Row(1, 3, 15)));
  EXPECT_THAT(rows_of(schedule(tasks, false)), ElementsAre(Row(0, 0, 1), Row(0, 1, 11), Row(0, 11, 21)));
}

TEST(Times, AreAveragedAndInterpolated) {
  Times times;
  times.add({"a", 100}, 10);
  times.add({"a", 100}, 30);
  times.add({"a", 300}, 30);
  EXPECT_EQ(times.find({"a", 100}), 20);
  EXPECT_EQ(times.find({"a", 200}), 25);
  EXPECT_EQ(times.find({"a", 1}), 20);
  EXPECT_EQ(times.find({"a", 900}), 90);
  EXPECT_EQ(times.find({"b", 100}), std::nullopt);
}

}  // namespace
}  // namespace hr::heft
