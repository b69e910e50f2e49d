// Open MPI's handles are the addresses of objects in its library, and MPICH's are numbers that its ABI fixes,
// so no header is needed to build this.
#include "train/distributed/mpi.h"

#include <dlfcn.h>

#include <algorithm>
#include <chrono>
#include <numeric>
#include <thread>

#include "base/fail.h"

namespace hr::train {
namespace {

constexpr int kThreadSerialized = 2;
constexpr int kRootRank = 0;
constexpr int kNoticeTag = 0;
constexpr std::string_view kOrAlone = ", or pass distributed=False to train one model on each";

void* open_library(const Launcher& launcher) {
  const std::string cause =
      join(launcher.name, " has started this program as one of ", launcher.ranks, " ranks, but ");
  if (launcher.library == Launcher::kNone) {
    fail<Error>(cause,
                "has given it no way to reach the others through MPI; start it with mpirun, mpiexec, "
                "srun --mpi=pmix (for Open MPI) or srun --mpi=pmi2 (for MPICH)",
                kOrAlone);
  }
  const bool is_mpich = launcher.library == Launcher::kMpich;
  // Its plug-ins look for its symbols among the global ones.
  void* library = dlopen(is_mpich ? "libmpi.so.12" : "libmpi.so.40", RTLD_NOW | RTLD_GLOBAL);
  if (library != nullptr) return library;
  const std::string problem = printable(dlerror());
  if (is_mpich) library = dlopen("libmpich.so.12", RTLD_NOW | RTLD_GLOBAL);  // Debian's name for it.
  if (library != nullptr) return library;
  fail<Error>(cause, is_mpich ? "MPICH or Intel MPI" : "Open MPI", " cannot be loaded (", problem,
              "); install it (apt-get install ", is_mpich ? "mpich" : "openmpi-bin",
              "), add its folder to LD_LIBRARY_PATH, use the launcher of an MPI that is installed", kOrAlone);
}

}  // namespace

void* Mpi::symbol(const char* name) const {
  void* found = dlsym(library_, name);
  if (found == nullptr) fail<Error>("the MPI library has no ", name, "; install one that supports MPI 3");
  return found;
}

Mpi::Constants Mpi::constants_of(Launcher::Library library) const {
  if (library == Launcher::kMpich) {
    return {.world = 0x44000000,
            .errors_return = 0x54000001,
            .byte = 0x4c00010d,
            .float32 = 0x4c00040a,
            .float64 = 0x4c00080b,
            .sum = 0x58000003,
            .in_place = UINTPTR_MAX,
            .ignore_status = 1};
  }
  const auto address = [&](const char* name) { return reinterpret_cast<Handle>(symbol(name)); };
  return {.world = address("ompi_mpi_comm_world"),
          .errors_return = address("ompi_mpi_errors_return"),
          .byte = address("ompi_mpi_byte"),
          .float32 = address("ompi_mpi_float"),
          .float64 = address("ompi_mpi_double"),
          .sum = address("ompi_mpi_op_sum"),
          .in_place = 1,
          .ignore_status = 0};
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
  Request request = 0;
  call(name, arguments..., communicator_, &request);
  wait(request);
}

Mpi::Mpi(const Launcher& launcher)
    : library_(open_library(launcher)), constants_(constants_of(launcher.library)) {
  test_ = reinterpret_cast<decltype(test_)>(symbol("MPI_Test"));
  if (is_finalized()) fail<Error>("the program has ended MPI already; pass distributed=False");
  int is_started = 0;
  int provided = 0;
  call("MPI_Initialized", &is_started);
  was_started_here_ = is_started == 0;
  if (was_started_here_)
    call("MPI_Init_thread", static_cast<int*>(nullptr), static_cast<char***>(nullptr), kThreadSerialized,
         &provided);
  call("MPI_Comm_dup", constants_.world, &communicator_);
  call("MPI_Comm_set_errhandler", communicator_, constants_.errors_return);
  call("MPI_Comm_rank", communicator_, &rank_);
  call("MPI_Comm_size", communicator_, &size_);
  if (size_ < launcher.ranks) {
    fail<Error>(launcher.name, " has started ", launcher.ranks, " ranks, but the MPI library sees ", size_,
                "; use the launcher that came with the library", kOrAlone);
  }
}

bool Mpi::is_finalized() const {
  int flag = 0;
  call("MPI_Finalized", &flag);
  return flag != 0;
}

void Mpi::finalize() const {
  if (was_started_here_) call("MPI_Finalize");
}

Mpi::Request Mpi::start_all_reduce(Tensor& values) const {
  HR_ASSERT(values.size() <= INT32_MAX &&
            (values.dtype() == DType::kFloat32 || values.dtype() == DType::kFloat64));
  const Handle type = values.dtype() == DType::kFloat32 ? constants_.float32 : constants_.float64;
  Request request = 0;
  call("MPI_Iallreduce", constants_.in_place, values.mutable_data(), static_cast<int>(values.size()), type,
       constants_.sum, communicator_, &request);
  return request;
}

bool Mpi::is_done(Request& request) const {
  int done = 0;
  if (const int code = test_(&request, &done, constants_.ignore_status); code != 0)
    fail<Error>("an exchange between the ranks failed with MPI's code ", code);
  return done != 0;
}

// MPI_Wait would keep a core busy while another rank writes a checkpoint.
void Mpi::wait(Request& request) const {
  using namespace std::chrono_literals;
  const auto end_of_spinning = std::chrono::steady_clock::now() + 100ms;
  while (!is_done(request)) {
    if (std::chrono::steady_clock::now() < end_of_spinning) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(50us);
    }
  }
}

void Mpi::send_notice(uint8_t notice) const {
  for (int rank = 1; rank < size_; ++rank)
    call_and_wait("MPI_Isend", &notice, 1, constants_.byte, rank, kNoticeTag);
}

uint8_t Mpi::receive_notice() const {
  uint8_t notice = 0;
  call_and_wait("MPI_Irecv", &notice, 1, constants_.byte, kRootRank, kNoticeTag);
  return notice;
}

void Mpi::broadcast(void* data, size_t bytes) const {
  // MPI counts in ints.
  constexpr size_t kMaxAtOnce = 1 << 30;
  for (size_t offset = 0; offset < bytes; offset += kMaxAtOnce) {
    const auto count = static_cast<int>(std::min(bytes - offset, kMaxAtOnce));
    call_and_wait("MPI_Ibcast", static_cast<char*>(data) + offset, count, constants_.byte, kRootRank);
  }
}

void Mpi::all_gather(const void* local, void* all, int bytes) const {
  const Handle byte = constants_.byte;
  call_and_wait("MPI_Iallgather", local, bytes, byte, all, bytes, byte);
}

std::vector<std::string> Mpi::gather_texts(const std::string& local, const std::vector<int>& sizes,
                                           Receivers receivers) const {
  std::vector<std::string> texts(size_);
  const int64_t total = std::accumulate(sizes.begin(), sizes.end(), int64_t{0});
  if (total == 0) return texts;
  HR_ASSERT(total <= INT32_MAX);
  std::vector<int> starts(size_);
  std::exclusive_scan(sizes.begin(), sizes.end(), starts.begin(), 0);
  const bool receives = receivers == Receivers::kAll || rank_ == kRootRank;
  std::string all(receives ? total : 0, '\0');
  const Handle byte = constants_.byte;
  if (receivers == Receivers::kAll) {
    call_and_wait("MPI_Iallgatherv", local.data(), sizes[rank_], byte, all.data(), sizes.data(),
                  starts.data(), byte);
  } else {
    call_and_wait("MPI_Igatherv", local.data(), sizes[rank_], byte, all.data(), sizes.data(), starts.data(),
                  byte, kRootRank);
  }
  if (!receives) return texts;
  for (int rank = 0; rank < size_; ++rank) texts[rank] = all.substr(starts[rank], sizes[rank]);
  return texts;
}

}  // namespace hr::train
