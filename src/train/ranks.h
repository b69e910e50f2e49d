// The ranks of a job, kept in step. Whatever they do together starts with a meeting, at which each says
// what it is about to do and whether it has failed. So a rank that errs, strays or ends gives the others an
// error, where MPI alone would leave them waiting.
#pragma once

#include <sys/types.h>

#include <functional>
#include <mutex>

#include "base/hash.h"
#include "base/trace_relay.h"
#include "train/mpi.h"

namespace hr::train {

class Ranks {
 public:
  enum class Act : uint8_t { kCreate, kFit, kStep, kEndStep, kUpdate, kValidate, kGoOn, kRestore, kLeave };

  enum class File : uint8_t { kCheckpoint = 1, kModel };

  /// What a rank brings to a meeting.
  struct Word {
    /// Of what must be the same on all.
    Digest digest;
    int64_t count = 0;
    double value = 0;
    std::string text;
  };

  /// The process's one. It starts MPI at the first call.
  static Ranks& of_job();

  /// Held for as long as one thing is done together.
  std::recursive_mutex mutex;
  const Mpi mpi;

  /// Gives every rank's word. What `prepare` throws is thrown here, and as an Error on the others.
  std::vector<Word> meet(Act act, const std::function<void(Word&)>& prepare);
  /// Rank 0 calls `write`, and another rank waits until it has. It is no meeting, because programs also save
  /// on rank 0 alone.
  void write_once(File file, const std::function<void()>& write);
  /// Hands the events so far to rank 0, if it was recording at the last meeting.
  void relay_profile();

 private:
  struct Vote;
  Ranks();
  void leave();
  void refuse_forked_child() const;
  std::vector<Vote> all_votes(const Vote& own);

  const pid_t owner_;
  /// Rank 0's, if another rank records too.
  uint64_t shared_recording_ = 0;
  /// Whether rank 0's post has said that it is at the next meeting.
  bool is_called_ = false;
  trace::Sender sender_;
  std::vector<trace::Receiver> receivers_;
};

}  // namespace hr::train
