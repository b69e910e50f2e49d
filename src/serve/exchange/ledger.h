// What has become of one model's requests.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <map>

#include "serve/exchange/refusal.h"

namespace hr::serve {

/// Apart from `open`, it belongs to the server's loop.
struct Ledger {
  struct Tally {
    int64_t count = 0;
    double seconds = 0;
  };
  static constexpr std::array kBucketSeconds = {0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005,
                                                0.01,   0.025,   0.05,   0.1,   0.25,   0.5,
                                                1.0,    2.5,     5.0,    10.0,  30.0,   120.0};

  void add(Status status, double seconds) {
    Tally& tally = status == Status::kOk ? answered : failed;
    ++tally.count;
    tally.seconds += seconds;
    ++by_status[status];
    if (status == Status::kOk)
      ++buckets[std::ranges::lower_bound(kBucketSeconds, seconds) - kBucketSeconds.begin()];
  }

  std::atomic<int64_t> open = 0;
  Tally answered, failed;
  std::map<Status, int64_t> by_status = {{Status::kOk, 0}};
  /// The answered requests by their time. The last has those past all bounds.
  std::array<int64_t, kBucketSeconds.size() + 1> buckets = {};
};

}  // namespace hr::serve
