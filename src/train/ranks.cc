#include "train/ranks.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "base/fail.h"
#include "base/log.h"

namespace hr::train {

struct Ranks::Vote {
  Act act;
  bool has_failed = false;
  int text_size = 0;
  uint64_t recording = 0;
  Digest digest;
  int64_t count = 0;
  double value = 0;
};

static std::string_view doing(Ranks::Act act) {
  constexpr std::string_view kActs[] = {"makes a trainer",
                                        "starts to fit",
                                        "starts a step",
                                        "ends a step",
                                        "updates the weights",
                                        "validates",
                                        "is between two steps of fit",
                                        "restores a checkpoint",
                                        "has ended"};
  return kActs[static_cast<int>(act)];
}

static std::string_view difference_at(Ranks::Act act) {
  return act == Ranks::Act::kCreate ? "has another model, or other options, than rank 0"
         : act == Ranks::Act::kFit  ? "fits other data, or with other options, than rank 0; give all the "
                                      "whole data, which fit shares out, or "
                                      "call step with each rank's own batches"
                                    : "uses another trainer, or another rate, than rank 0";
}

// Never destroyed, like MPI itself.
Ranks& Ranks::of_job() {
  static Ranks& job = *new Ranks;
  return job;
}

Ranks::Ranks() : mpi(Launcher::of_process()), owner_(getpid()), receivers_(mpi.size()) {
  // After a failure MPI is left as it is, which makes the launcher end the other ranks.
  on_exit(
      [](int status, void* self) {
        try {
          if (status == 0) static_cast<Ranks*>(self)->leave();
        } catch (const Error& error) {
          log(LogLevel::kWarning, error.what());
        }
      },
      this);
}

// Rank 0 posts each file that it has written, and each meeting that it goes to.
static constexpr uint8_t kAtMeeting = 0, kWritingFailed = 0x80;

std::vector<Ranks::Vote> Ranks::all_votes(const Vote& own) {
  if (mpi.rank() == 0) mpi.post(kAtMeeting);
  while (mpi.rank() != 0 && !std::exchange(is_called_, false)) is_called_ = mpi.read_post() == kAtMeeting;
  return mpi.all_gather(own);
}

void Ranks::write_once(File file, const std::function<void()>& write) {
  refuse_forked_child();
  const std::lock_guard lock(mutex);
  const auto written = static_cast<uint8_t>(file);
  if (mpi.has_finished()) return mpi.rank() == 0 ? write() : void();
  if (mpi.rank() == 0) {
    try {
      write();
    } catch (const std::exception&) {
      mpi.post(written | kWritingFailed);
      throw;
    }
    return mpi.post(written);
  }
  for (uint8_t note = kAtMeeting; !is_called_ && note != written; is_called_ = note == kAtMeeting) {
    note = mpi.read_post();
    if (note == (written | kWritingFailed))
      fail<Error>("rank 0 could not write the file; its own error says why");
  }
}

void Ranks::refuse_forked_child() const {
  if (getpid() != owner_)
    fail<Error>(
        "this process was forked from a rank, and is none itself; make it a trainer with distributed=False");
}

void Ranks::leave() {
  if (getpid() != owner_) return;
  const std::unique_lock lock(mutex, std::try_to_lock);
  if (!lock || mpi.has_finished()) return;
  while (std::ranges::count(all_votes(Vote{Act::kLeave}), Act::kLeave, &Vote::act) < mpi.size()) {
  }
  mpi.finish();
}

std::vector<Ranks::Word> Ranks::meet(Act act, const std::function<void(Word&)>& prepare) {
  refuse_forked_child();
  const std::lock_guard lock(mutex);
  if (mpi.has_finished()) fail<Error>("the program has ended MPI, so the ranks cannot train together");
  Word own;
  std::exception_ptr failure;
  try {
    prepare(own);
  } catch (const std::exception& error) {
    failure = std::current_exception(), own.text = error.what();
  }
  const std::vector<Vote> votes =
      all_votes(Vote{act, failure != nullptr, static_cast<int>(own.text.size()), trace::current_recording(),
                     own.digest, own.count, own.value});
  std::vector<int> sizes;
  for (const Vote& vote : votes) {
    if (vote.act != act) {
      fail<Error>("rank ", sizes.size(), " ", doing(vote.act), " while rank ", mpi.rank(), " ", doing(act),
                  "; all ranks must make the same calls of Trainer, fit, step and restore");
    }
    sizes.push_back(vote.text_size);
  }
  const std::vector<std::string> texts = mpi.gather(own.text, sizes, true);
  if (failure) std::rethrow_exception(failure);
  if (const auto failed = std::ranges::find(votes, true, &Vote::has_failed); failed != votes.end())
    fail<Error>("rank ", failed - votes.begin(), " failed: ", texts[failed - votes.begin()]);
  std::vector<Word> words;
  for (const Vote& vote : votes) {
    if (vote.digest != votes[0].digest) fail<InputError>("rank ", words.size(), " ", difference_at(act));
    words.push_back({vote.digest, vote.count, vote.value, texts[words.size()]});
  }
  shared_recording_ =
      std::ranges::count(votes, 0U, &Vote::recording) + 1 < mpi.size() ? votes[0].recording : 0;
  return words;
}

void Ranks::relay_profile() {
  struct Note {
    trace::Time time;
    int size;
  };
  const std::lock_guard lock(mutex);
  if (shared_recording_ == 0) return;
  const std::string events =
      mpi.rank() == 0 ? "" : sender_.take(shared_recording_, join("rank ", mpi.rank()));
  // Each reads its clock between two exchanges, and so between rank 0's two readings.
  const trace::Time asked = trace::now();
  mpi.all_gather('\0');
  const std::vector<Note> notes = mpi.all_gather(Note{trace::now(), static_cast<int>(events.size())});
  const trace::Time heard = trace::now();
  std::vector<int> sizes;
  for (const Note& note : notes) sizes.push_back(note.size);
  const std::vector<std::string> parcels = mpi.gather(events, sizes, false);
  for (int rank = 1; mpi.rank() == 0 && rank < mpi.size(); ++rank) {
    receivers_[rank].clock.observe(asked, notes[rank].time, notes[rank].time, heard);
    receivers_[rank].add(parcels[rank]);
  }
}

}  // namespace hr::train
