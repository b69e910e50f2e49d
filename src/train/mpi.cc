// Open MPI's handles are the addresses of objects in its library, so no header is needed to build this.
#include "train/mpi.h"

#include <dlfcn.h>

#include <algorithm>
#include <chrono>
#include <numeric>
#include <thread>

#include "base/environment.h"
#include "base/fail.h"

namespace hr::train {
namespace {

constexpr int kThreadSerialized = 2;
constexpr uintptr_t kInPlace = 1;

int count_in_environment(const char* name) {
  const std::string text = environment_variable(name);
  return static_cast<int>(std::clamp<int64_t>(std::strtol(text.c_str(), nullptr, 10), 1, INT32_MAX));
}

}  // namespace

int Mpi::launched() { return count_in_environment("OMPI_COMM_WORLD_SIZE"); }
int Mpi::launched_here() { return count_in_environment("OMPI_COMM_WORLD_LOCAL_SIZE"); }

void* Mpi::symbol(const char* name) const {
  void* found = dlsym(library_, name);
  if (found == nullptr) fail<Error>("libmpi.so.40 has no ", name, "; install Open MPI 3 or later");
  return found;
}

template <class... Arguments>
void Mpi::call(const char* name, Arguments... arguments) const {
  const int code = reinterpret_cast<int (*)(Arguments...)>(symbol(name))(arguments...);
  if (code == 0) return;
  char text[1024] = {};
  int length = 0;
  reinterpret_cast<int (*)(int, char*, int*)>(symbol("MPI_Error_string"))(code, text, &length);
  fail<Error>(name, " failed: ", text);
}

template <class... Arguments>
void Mpi::call_and_wait(const char* name, Arguments... arguments) const {
  Request request = nullptr;
  call(name, arguments..., communicator_, &request);
  wait(request);
}

// Its plug-ins look for its symbols among the global ones.
Mpi::Mpi() : library_(dlopen("libmpi.so.40", RTLD_NOW | RTLD_GLOBAL)) {
  if (library_ == nullptr) {
    fail<Error>("mpirun has started this program, but Open MPI cannot be loaded (", printable(dlerror()),
                "); install it (apt-get install openmpi-bin), or pass distributed=False");
  }
  test_ = reinterpret_cast<decltype(test_)>(symbol("MPI_Test"));
  if (has_finished()) fail<Error>("the program has ended MPI already; pass distributed=False");
  int is_started = 0, provided = 0;
  call("MPI_Initialized", &is_started);
  was_started_here_ = is_started == 0;
  if (was_started_here_)
    call("MPI_Init_thread", static_cast<int*>(nullptr), static_cast<char***>(nullptr), kThreadSerialized,
         &provided);
  call("MPI_Comm_dup", symbol("ompi_mpi_comm_world"), &communicator_);
  call("MPI_Comm_set_errhandler", communicator_, symbol("ompi_mpi_errors_return"));
  call("MPI_Comm_rank", communicator_, &rank_);
  call("MPI_Comm_size", communicator_, &size_);
}

bool Mpi::has_finished() const {
  int has = 0;
  return call("MPI_Finalized", &has), has != 0;
}

void Mpi::finish() const {
  if (was_started_here_) call("MPI_Finalize");
}

Mpi::Request Mpi::start_sum(Tensor& values) const {
  HR_ASSERT(values.size() <= INT32_MAX &&
            (values.dtype() == DType::kFloat32 || values.dtype() == DType::kFloat64));
  Request request = nullptr;
  call("MPI_Iallreduce", kInPlace, values.mutable_data(), static_cast<int>(values.size()),
       symbol(values.dtype() == DType::kFloat32 ? "ompi_mpi_float" : "ompi_mpi_double"),
       symbol("ompi_mpi_op_sum"), communicator_, &request);
  return request;
}

bool Mpi::is_done(Request& request) const {
  int done = 0;
  if (const int code = test_(&request, &done, nullptr); code != 0)
    fail<Error>("an exchange between the ranks failed with MPI's code ", code);
  return done != 0;
}

// MPI_Wait would keep a core busy while another rank writes a checkpoint.
void Mpi::wait(Request& request) const {
  using namespace std::chrono_literals;
  for (const auto patience = std::chrono::steady_clock::now() + 100ms; !is_done(request);)
    std::chrono::steady_clock::now() < patience ? std::this_thread::yield()
                                                : std::this_thread::sleep_for(50us);
}

void Mpi::post(uint8_t note) const {
  for (int rank = 1; rank < size_; ++rank)
    call_and_wait("MPI_Isend", &note, 1, symbol("ompi_mpi_byte"), rank, 0);
}

uint8_t Mpi::read_post() const {
  uint8_t note = 0;
  return call_and_wait("MPI_Irecv", &note, 1, symbol("ompi_mpi_byte"), 0, 0), note;
}

void Mpi::broadcast(void* data, size_t bytes) const {
  constexpr size_t kMostAtOnce = 1 << 30;
  for (size_t at = 0; at < bytes; at += kMostAtOnce)
    call_and_wait("MPI_Ibcast", static_cast<char*>(data) + at,
                  static_cast<int>(std::min(bytes - at, kMostAtOnce)), symbol("ompi_mpi_byte"), 0);
}

void Mpi::all_gather(const void* own, void* all, int bytes) const {
  void* const byte = symbol("ompi_mpi_byte");
  call_and_wait("MPI_Iallgather", own, bytes, byte, all, bytes, byte);
}

std::vector<std::string> Mpi::gather(const std::string& own, const std::vector<int>& sizes,
                                     bool for_all) const {
  std::vector<std::string> texts(size_);
  const int64_t total = std::accumulate(sizes.begin(), sizes.end(), int64_t{0});
  if (total == 0) return texts;
  HR_ASSERT(total <= INT32_MAX);
  std::vector<int> starts(size_);
  std::exclusive_scan(sizes.begin(), sizes.end(), starts.begin(), 0);
  std::string all(for_all || rank_ == 0 ? total : 0, '\0');
  void* const byte = symbol("ompi_mpi_byte");
  for_all ? call_and_wait("MPI_Iallgatherv", own.data(), sizes[rank_], byte, all.data(), sizes.data(),
                          starts.data(), byte)
          : call_and_wait("MPI_Igatherv", own.data(), sizes[rank_], byte, all.data(), sizes.data(),
                          starts.data(), byte, 0);
  for (int rank = 0; rank < size_ && !all.empty(); ++rank)
    texts[rank] = all.substr(starts[rank], sizes[rank]);
  return texts;
}

}  // namespace hr::train
