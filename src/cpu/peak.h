#pragma once

namespace hr::cpu {

/// What the whole pool reaches on this machine.
struct Peak {
  /// Multiply-adds in registers.
  double flops_per_second = 0;
  /// Reading a block that is larger than the caches.
  double bytes_per_second = 0;
  int threads = 0;
};

/// The first call measures it, which takes about a tenth of a second.
Peak machine_peak();

}  // namespace hr::cpu
