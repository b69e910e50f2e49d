#include "plan/arena.h"

#include "base/memory.h"
#include "support.h"

namespace hr {

TEST(Arena, LiveBuffersNeverOverlapAndAllMemoryComesBack) {
  Random random(1);
  ArenaPlanner arena;
  std::vector<std::pair<int64_t, int64_t>> live;
  for (int step = 0; step < 3000; ++step) {
    if (live.size() > 20 || (!live.empty() && random.one_in(2))) {
      const auto released = live.begin() + random.between(0, std::ssize(live) - 1);
      arena.release(released->first, released->second);
      live.erase(released);
      continue;
    }
    const int64_t bytes = random.between(1, 5000);
    const int64_t offset = arena.take(bytes);
    ASSERT_EQ(offset % kAlignment, 0);
    ASSERT_LE(offset + bytes, arena.size());
    for (const auto& [start, size] : live) ASSERT_TRUE(offset + bytes <= start || start + size <= offset);
    live.emplace_back(offset, bytes);
  }
  for (const auto& [start, size] : live) arena.release(start, size);
  EXPECT_EQ(arena.take(arena.size()), 0);
}

}  // namespace hr
