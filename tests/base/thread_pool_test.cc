#include "base/thread_pool.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <barrier>
#include <cfloat>
#include <latch>

#include "base/denormals.h"
#include "base/interrupt.h"

namespace hr {

TEST(ThreadPool, RunsEachIndexOnceForManyCallersAtOnce) {
  ThreadPool pool(4);
  std::vector<std::jthread> callers;
  for (int caller = 0; caller < 3; ++caller) {
    callers.emplace_back([&pool, caller] {
      for (int count = 0; count < 300; ++count) {
        const int threads = 2 + caller;
        std::vector<int> calls(count), inside_seat(threads);
        pool.for_each(count, threads, [&](int64_t index, int seat) {
          EXPECT_EQ(++inside_seat.at(seat), 1);
          ++calls[index];
          --inside_seat[seat];
        });
        EXPECT_EQ(std::ranges::count(calls, 1), count);
      }
    });
  }
}

TEST(ThreadPool, ParkedWorkersJoinIn) {
  ThreadPool pool(3);
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  std::latch all_inside(3);
  std::vector<std::thread::id> threads(3);
  pool.for_each(3, 3, [&](int64_t, int seat) {
    threads[seat] = std::this_thread::get_id();
    all_inside.arrive_and_wait();
  });
  EXPECT_EQ(threads[0], std::this_thread::get_id());
  EXPECT_NE(threads[1], threads[2]);
}

TEST(ThreadPool, EachThreadGoesForwardThroughTheSameRangeEveryTime) {
  constexpr int kThreads = 3;
  ThreadPool pool(5);
  std::vector<std::thread::id> first_owners;
  for (int round = 0; round < 20; ++round) {
    // The threads keep in step, so none has anything to take from another.
    std::barrier in_step(kThreads);
    std::vector<std::vector<int64_t>> indexes(kThreads);
    std::vector<std::thread::id> owners(kThreads);
    pool.for_each(9, kThreads, [&](int64_t index, int seat) {
      indexes[seat].push_back(index);
      owners[seat] = std::this_thread::get_id();
      in_step.arrive_and_wait();
    });
    EXPECT_EQ(indexes, (std::vector<std::vector<int64_t>>{{0, 1, 2}, {3, 4, 5}, {6, 7, 8}}));
    if (round == 0) first_owners = owners;
    EXPECT_EQ(owners, first_owners);
  }
}

TEST(ThreadPool, OthersTakeOverTheRangeOfAThreadThatIsHeldUp) {
  constexpr int64_t kCount = 40;
  ThreadPool pool(2);
  for (const int64_t held_up : {int64_t{0}, kCount / 2}) {
    std::latch others_done(kCount - 1);
    std::latch both_inside(2);
    std::vector<int> seats(kCount);
    pool.for_each(kCount, 2, [&](int64_t index, int seat) {
      seats[index] = seat;
      if (index % (kCount / 2) == 0) both_inside.arrive_and_wait();
      if (index == held_up) return others_done.wait();
      others_done.count_down();
    });
    EXPECT_EQ(std::ranges::count(seats, seats[held_up]), 1);
  }
}

TEST(ThreadPool, WorkersStandBackWhenCallersFillTheBudget) {
  ThreadPool pool(2);
  const ThreadPool::Caller first(pool), second(pool);
  pool.for_each(100, 2, [](int64_t, int seat) { EXPECT_EQ(seat, 0); });
}

TEST(Denormals, AreFlushedOnlyInTheScopeAndNotInItsPolls) {
  volatile float tiny = FLT_MIN, flushed = 1, polled = 0;
  const InterruptScope scope([&] { polled = tiny / 2; });
  {
    const Denormals denormals(Denormals::kFlushed);
    poll_after(kWorkBetweenPolls);
    flushed = tiny / 2;
  }
  EXPECT_EQ(flushed, 0);
  EXPECT_GT(polled, 0);
  EXPECT_GT(tiny / 2, 0);
}

TEST(ThreadPool, AnInterruptionEndsTheTasksOfWorkersToo) {
  struct Stop {};
  ThreadPool pool(2);
  std::atomic<bool> is_worker_busy = false;
  const InterruptScope scope([&] {
    if (is_worker_busy) throw Stop();
  });
  const auto task = [&](int64_t, int seat) {
    while (seat == 0 && !is_worker_busy) std::this_thread::yield();
    while (seat > 0) {
      is_worker_busy = true;
      poll_after(1);
    }
  };
  EXPECT_THROW(pool.for_each_until_interrupted(2, 2, task), Stop);
}

}  // namespace hr
