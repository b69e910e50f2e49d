// What the environment says of the program that started this one as a rank of a job.
#pragma once

#include <string>

namespace hr::train {

struct Launcher {
  /// The family of MPI libraries that can reach the other ranks through it.
  enum Library : uint8_t { kNone, kOpenMpi, kMpich };

  /// Empty if there is none.
  std::string name;
  Library library = kNone;
  /// In all, and on this machine.
  int ranks = 1, ranks_here = 1;

  /// It loads nothing.
  static Launcher of_process();
};

}  // namespace hr::train
