// Open MPI or a library with MPICH's ABI, loaded only when a trainer finds that a launcher has started it.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "headrace/tensor.h"
#include "train/launcher.h"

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
  bool has_finished() const;
  /// Ends MPI, if it was started here.
  void finish() const;

  /// Starts to replace `values`, which are float32 or float64, by their sum over the ranks.
  Request start_sum(Tensor& values) const;
  /// Asking is what moves a request along.
  bool is_done(Request& request) const;
  void wait(Request& request) const;

  /// A byte from rank 0, which does not wait for the others to read it.
  void post(uint8_t note) const;
  uint8_t read_post() const;

  /// From rank 0.
  void broadcast(void* data, size_t bytes) const;
  template <class T>
  std::vector<T> all_gather(const T& own) const {
    std::vector<T> all(size_);
    return all_gather(&own, all.data(), sizeof(T)), all;
  }
  /// `sizes` are those of each rank's text. Without `for_all`, only rank 0 gets any.
  std::vector<std::string> gather(const std::string& own, const std::vector<int>& sizes, bool for_all) const;

 private:
  template <class... Arguments>
  void call(const char* name, Arguments... arguments) const;
  template <class... Arguments>
  void call_and_wait(const char* name, Arguments... arguments) const;
  void* symbol(const char* name) const;
  void all_gather(const void* own, void* all, int bytes) const;

  struct Constants {
    Handle world, errors_return, byte, float32, float64, sum, in_place, ignore_status;
  };
  Constants constants_of(Launcher::Library library) const;

  void* const library_;
  const Constants constants_;
  Handle communicator_ = 0;
  int (*test_)(Request*, int*, Handle) = nullptr;
  int rank_ = 0, size_ = 1;
  bool was_started_here_ = false;
};

}  // namespace hr::train
