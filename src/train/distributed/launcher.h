// What the environment says of the program that started this one as a rank of a job.
#pragma once

#include <cstdint>
#include <string>

namespace hr::train {

struct Launcher {
  /// The family of MPI libraries that can reach the other ranks through it.
  enum Library : uint8_t { kNone, kOpenMpi, kMpich };

  /// Empty if there is none.
  std::string name;
  Library library = kNone;
  int ranks = 1;
  /// Those on this machine.
  int local_ranks = 1;

  /// It reads the environment, and loads no library.
  static Launcher of_process();
};

}  // namespace hr::train
