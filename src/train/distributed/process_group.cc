#include "train/distributed/process_group.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <exception>
#include <string_view>

#include "base/fail.h"
#include "base/log.h"
#include "base/trace.h"

namespace hr::train {
namespace {

// Rank 0 sends the others a notice of each rendezvous that it comes to, and of each file that it has
// written. The notice of a file is its FileKind.
constexpr uint8_t kRendezvousNotice = 0;
constexpr uint8_t kWriteFailedBit = 0x80;

std::string_view describe_action(ProcessGroup::Action action) {
  using enum ProcessGroup::Action;
  switch (action) {
    case kCreate: return "makes a trainer";
    case kFit: return "starts to fit";
    case kStartStep: return "starts a step";
    case kReadBatch: return "reads a batch";
    case kEndStep: return "ends a step";
    case kUpdate: return "updates the weights";
    case kValidate: return "validates";
    case kAskToStop: return "is between two steps of fit";
    case kRestore: return "restores a checkpoint";
    case kExit: return "has ended";
  }
  return {};
}

std::string_view describe_other_digest(ProcessGroup::Action action) {
  if (action == ProcessGroup::Action::kCreate) return "has another model, or other options, than rank 0";
  if (action == ProcessGroup::Action::kFit) {
    return "fits other data, or with other options, than rank 0; give all the whole data, which fit shares "
           "out, or call step with each rank's own batches";
  }
  return "uses another trainer, or another rate, than rank 0";
}

}  // namespace

// The part of a rank's message that has a fixed size. The texts follow in a second exchange.
struct ProcessGroup::Header {
  Action action;
  bool has_failed = false;
  int text_size = 0;
  uint64_t recording = 0;
  Digest digest = {};
  int64_t count = 0;
  double value = 0;
};

// Never destroyed, like MPI itself.
ProcessGroup& ProcessGroup::world() {
  static ProcessGroup& group = *new ProcessGroup;
  return group;
}

ProcessGroup::ProcessGroup() : mpi(Launcher::of_process()), process_id_(getpid()), receivers_(mpi.size()) {
  const auto at_exit = [](int status, void* group) {
    // After a failure MPI is left as it is, which makes the launcher end the other ranks.
    if (status != 0) return;
    try {
      static_cast<ProcessGroup*>(group)->leave_at_exit();
    } catch (const Error& error) {
      log(LogLevel::kWarning, error.what());
    }
  };
  on_exit(at_exit, this);
}

// It answers every rendezvous until all ranks exit, so that those that go on training get an error.
void ProcessGroup::leave_at_exit() {
  if (getpid() != process_id_) return;
  const std::unique_lock lock(mutex, std::try_to_lock);
  if (!lock || mpi.is_finalized()) return;
  while (true) {
    const std::vector<Header> headers = exchange_headers({.action = Action::kExit});
    if (std::ranges::count(headers, Action::kExit, &Header::action) == mpi.size()) break;
  }
  mpi.finalize();
}

void ProcessGroup::refuse_forked_child() const {
  if (getpid() == process_id_) return;
  fail<Error>(
      "this process was forked from a rank, and is none itself; make it a trainer with distributed=False");
}

std::vector<ProcessGroup::Header> ProcessGroup::exchange_headers(const Header& local) {
  if (mpi.rank() == 0) {
    mpi.send_notice(kRendezvousNotice);
  } else {
    // This skips the notices of files that only rank 0 was asked to save.
    while (!is_rank_zero_waiting_) is_rank_zero_waiting_ = mpi.receive_notice() == kRendezvousNotice;
    is_rank_zero_waiting_ = false;
  }
  return mpi.all_gather(local);
}

void ProcessGroup::check_same_action(const std::vector<Header>& headers, Action action) const {
  for (size_t rank = 0; rank < headers.size(); ++rank) {
    if (headers[rank].action == action) continue;
    fail<Error>("rank ", rank, " ", describe_action(headers[rank].action), " while rank ", mpi.rank(), " ",
                describe_action(action),
                "; all ranks must make the same calls of Trainer, fit, step and restore");
  }
}

std::vector<ProcessGroup::Contribution> ProcessGroup::rendezvous(
    Action action, const std::function<void(Contribution&)>& contribute) {
  refuse_forked_child();
  const std::lock_guard lock(mutex);
  if (mpi.is_finalized()) fail<Error>("the program has ended MPI, so the ranks cannot train together");

  Contribution local;
  std::exception_ptr failure;
  try {
    contribute(local);
  } catch (const std::exception& error) {
    failure = std::current_exception();
    local.text = error.what();
  }

  const std::vector<Header> headers = exchange_headers({.action = action,
                                                        .has_failed = failure != nullptr,
                                                        .text_size = static_cast<int>(local.text.size()),
                                                        .recording = trace::current_recording(),
                                                        .digest = local.digest,
                                                        .count = local.count,
                                                        .value = local.value});
  check_same_action(headers, action);
  std::vector<int> text_sizes;
  for (const Header& header : headers) text_sizes.push_back(header.text_size);
  const std::vector<std::string> texts = mpi.gather_texts(local.text, text_sizes, Mpi::Receivers::kAll);

  if (failure) std::rethrow_exception(failure);
  for (size_t rank = 0; rank < headers.size(); ++rank) {
    if (headers[rank].has_failed) fail<Error>("rank ", rank, " failed: ", texts[rank]);
  }
  std::vector<Contribution> contributions;
  for (size_t rank = 0; rank < headers.size(); ++rank) {
    const Header& header = headers[rank];
    if (header.digest != headers[0].digest)
      fail<InputError>("rank ", rank, " ", describe_other_digest(action));
    contributions.push_back({header.digest, header.count, header.value, texts[rank]});
  }

  const int64_t recording_ranks = mpi.size() - std::ranges::count(headers, 0U, &Header::recording);
  shared_recording_ = recording_ranks > 1 ? headers[0].recording : 0;
  return contributions;
}

// It also ends if rank 0 comes to a rendezvous without having written the file.
void ProcessGroup::wait_for_file(FileKind file) {
  const auto written = static_cast<uint8_t>(file);
  while (!is_rank_zero_waiting_) {
    const uint8_t notice = mpi.receive_notice();
    if (notice == written) return;
    if (notice == (written | kWriteFailedBit))
      fail<Error>("rank 0 could not write the file; its own error says why");
    is_rank_zero_waiting_ = notice == kRendezvousNotice;
  }
}

void ProcessGroup::write_on_rank_zero(FileKind file, const std::function<void()>& write) {
  refuse_forked_child();
  const std::lock_guard lock(mutex);
  if (mpi.is_finalized()) {
    if (mpi.rank() == 0) write();
    return;
  }
  if (mpi.rank() != 0) {
    wait_for_file(file);
    return;
  }
  const auto written = static_cast<uint8_t>(file);
  try {
    write();
  } catch (const std::exception&) {
    mpi.send_notice(written | kWriteFailedBit);
    throw;
  }
  mpi.send_notice(written);
}

void ProcessGroup::relay_profile() {
  struct ClockReading {
    trace::Time time;
    int events_size;
  };
  const std::lock_guard lock(mutex);
  if (shared_recording_ == 0) return;
  const std::string events =
      mpi.rank() == 0 ? "" : sender_.take(shared_recording_, join("rank ", mpi.rank()));

  // Each rank reads its clock between two exchanges, and so between rank 0's two readings.
  const trace::Time before = trace::now();
  mpi.all_gather('\0');
  const std::vector<ClockReading> readings =
      mpi.all_gather(ClockReading{trace::now(), static_cast<int>(events.size())});
  const trace::Time after = trace::now();

  std::vector<int> sizes;
  for (const ClockReading& reading : readings) sizes.push_back(reading.events_size);
  const std::vector<std::string> all_events = mpi.gather_texts(events, sizes, Mpi::Receivers::kRankZero);
  if (mpi.rank() != 0) return;
  for (int rank = 1; rank < mpi.size(); ++rank) {
    receivers_[rank].clock.observe(before, readings[rank].time, readings[rank].time, after);
    receivers_[rank].add(all_events[rank]);
  }
}

}  // namespace hr::train
