#include "train/distributed/launcher.h"

#include <sys/stat.h>

#include <algorithm>
#include <cstdlib>

#include "base/environment.h"

namespace hr::train {
namespace {

bool is_set(const char* name) { return !environment_variable(name).empty(); }

int number_in_environment(const char* name, int least) {
  const std::string text = environment_variable(name);
  return static_cast<int>(std::clamp<int64_t>(std::strtol(text.c_str(), nullptr, 10), least, INT32_MAX));
}

int rank_count_in(const char* name) { return number_in_environment(name, 1); }

// MPI_Init aborts if it cannot reach the launcher, as in a child of a rank, which lacks the socket.
Launcher::Library reachable_library() {
  struct stat status = {};
  const bool has_socket =
      is_set("PMI_FD") && fstat(number_in_environment("PMI_FD", 0), &status) == 0 && S_ISSOCK(status.st_mode);
  if (has_socket || is_set("PMI_PORT")) return Launcher::kMpich;
  return is_set("PMIX_RANK") ? Launcher::kOpenMpi : Launcher::kNone;
}

}  // namespace

// An MPI launcher comes first, since it may itself run in one of Slurm's steps.
Launcher Launcher::of_process() {
  if (is_set("OMPI_COMM_WORLD_SIZE"))
    return {"mpirun", kOpenMpi, rank_count_in("OMPI_COMM_WORLD_SIZE"),
            rank_count_in("OMPI_COMM_WORLD_LOCAL_SIZE")};
  const int local_ranks = rank_count_in("MPI_LOCALNRANKS");
  if (is_set("MPI_LOCALNRANKS"))
    return {"mpiexec", reachable_library(), std::max(rank_count_in("PMI_SIZE"), local_ranks), local_ranks};
  if (is_set("MV2_COMM_WORLD_SIZE"))
    return {"mpirun_rsh", reachable_library(), rank_count_in("MV2_COMM_WORLD_SIZE")};
  if (is_set("TORCHELASTIC_RUN_ID")) return {"torchrun", kNone, rank_count_in("WORLD_SIZE")};
  // A batch script has SLURM_NTASKS too, and is task 0, but it is one process and no step.
  if (is_set("SLURM_STEP_NUM_TASKS"))
    return {"srun", reachable_library(), rank_count_in("SLURM_STEP_NUM_TASKS")};
  if (is_set("PMI_SIZE")) return {"mpiexec", reachable_library(), rank_count_in("PMI_SIZE")};
  if (is_set("SLURM_PROCID") && (is_set("SLURM_STEP_ID") || number_in_environment("SLURM_PROCID", 0) > 0))
    return {"srun", reachable_library(), rank_count_in("SLURM_NTASKS")};
  return {};
}

}  // namespace hr::train
