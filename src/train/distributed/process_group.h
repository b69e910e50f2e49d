// The ranks of a job, kept in step. Whatever they do together starts with a rendezvous, at which each says
// what it is about to do and whether it has failed. So a rank that fails, makes another call or exits gives
// the others an error, where MPI alone would leave them waiting.
#pragma once

#include <sys/types.h>

#include <functional>
#include <mutex>
#include <string>
#include <vector>

#include "base/hash.h"
#include "base/trace_relay.h"
#include "train/distributed/mpi.h"

namespace hr::train {

class ProcessGroup {
 public:
  enum class Action : uint8_t {
    kCreate,
    kFit,
    kReadBatch,
    kStartStep,
    kEndStep,
    kUpdate,
    kValidate,
    kAskToStop,
    kRestore,
    kExit,
  };

  enum class FileKind : uint8_t { kCheckpoint = 1, kModel };

  /// What a rank brings to a rendezvous.
  struct Contribution {
    /// Of what must be the same on all ranks.
    Digest digest;
    int64_t count = 0;
    double value = 0;
    std::string text;
  };

  /// All ranks of this process's job. The first call starts MPI.
  static ProcessGroup& world();

  /// Held for as long as one thing is done together.
  std::recursive_mutex mutex;
  const Mpi mpi;

  /// Calls `contribute`, waits for the other ranks, and returns what each has contributed. What `contribute`
  /// throws is thrown here, and as an Error on the other ranks.
  std::vector<Contribution> rendezvous(Action action, const std::function<void(Contribution&)>& contribute);
  /// Rank 0 calls `write`, and any other rank waits until it has. This is no rendezvous, because programs
  /// also save on rank 0 alone.
  void write_on_rank_zero(FileKind file, const std::function<void()>& write);
  /// Sends the profiler's events so far to rank 0, if that was recording at the last rendezvous.
  void relay_profile();

 private:
  struct Header;

  ProcessGroup();
  void leave_at_exit();
  void refuse_forked_child() const;
  std::vector<Header> exchange_headers(const Header& local);
  void check_same_action(const std::vector<Header>& headers, Action action) const;
  void wait_for_file(FileKind file);

  const pid_t process_id_;
  /// Rank 0's recording, if another rank records too. Otherwise 0.
  uint64_t shared_recording_ = 0;
  /// Whether this rank has already read rank 0's notice that it is at the next rendezvous.
  bool is_rank_zero_waiting_ = false;
  trace::Sender sender_;
  std::vector<trace::Receiver> receivers_;
};

}  // namespace hr::train
