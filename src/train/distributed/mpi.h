// Open MPI or a library with MPICH's ABI, loaded only when a trainer finds that a launcher has started it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "headrace/tensor.h"
#include "train/distributed/launcher.h"

namespace hr::train {

/// All ranks of the job, on a communicator of Headrace's own. One thread may use it at a time. Its calls
/// throw Error.
class Mpi {
 public:
  /// An address in Open MPI, and an int in MPICH. Either fits in the low bytes of this.
  using Handle = uintptr_t;
  using Request = Handle;

  /// Starts MPI, unless the program has.
  explicit Mpi(const Launcher& launcher);
  int rank() const { return rank_; }
  int size() const { return size_; }
  bool is_finalized() const;
  /// Ends MPI, if it was started here.
  void finalize() const;

  /// Starts to replace `values`, which are float32 or float64, by their sum over the ranks.
  Request start_all_reduce(Tensor& values) const;
  /// MPI makes progress on a request only while it is polled.
  bool is_done(Request& request) const;
  void wait(Request& request) const;

  /// Rank 0 sends a byte to each other rank, and does not wait for them to receive it.
  void send_notice(uint8_t notice) const;
  uint8_t receive_notice() const;

  /// From rank 0.
  void broadcast(void* data, size_t bytes) const;
  template <class T>
  std::vector<T> all_gather(const T& local) const {
    std::vector<T> all(size_);
    all_gather(&local, all.data(), sizeof(T));
    return all;
  }

  enum class Receivers : uint8_t { kAll, kRankZero };
  /// `sizes` are those of each rank's text. A rank that is no receiver gets empty texts.
  std::vector<std::string> gather_texts(const std::string& local, const std::vector<int>& sizes,
                                        Receivers receivers) const;

 private:
  template <class... Arguments>
  void call(const char* name, Arguments... arguments) const;
  template <class... Arguments>
  void call_and_wait(const char* name, Arguments... arguments) const;
  void* symbol(const char* name) const;
  void all_gather(const void* local, void* all, int bytes) const;

  struct Constants {
    Handle world;
    Handle errors_return;
    Handle byte;
    Handle float32;
    Handle float64;
    Handle sum;
    Handle in_place;
    Handle ignore_status;
  };
  Constants constants_of(Launcher::Library library) const;

  void* const library_;
  const Constants constants_;
  Handle communicator_ = 0;
  int (*test_)(Request*, int*, Handle) = nullptr;
  int rank_ = 0;
  int size_ = 1;
  bool was_started_here_ = false;
};

}  // namespace hr::train
