#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "headrace/model.h"
#include "plan/heft.h"
#include "plan/plan.h"
#include "plan/times.h"

namespace hr {

/// What the options `executor`, `scheduler` and `profiling_mode` do to a model's plans. Not thread-safe.
class Scheduling {
 public:
  /// Throws InputError if the options do not go together. `folder` is the cache's, or empty.
  Scheduling(const ModelOptions& options, const Backend& backend, int threads, std::filesystem::path folder);

  /// What plans depend on besides the back end's target, for the cache. It is empty by default.
  const std::string& key() const { return key_; }
  bool is_measuring() const { return is_measuring_; }

  /// With the scheduler, assigns each operation to the host or to the device.
  ir::Program place(ir::Program program, Threads threads);
  Ordering ordering() const;

 private:
  void check_options(const ModelOptions& options) const;
  std::string make_key(const ModelOptions& options) const;
  std::optional<double> microseconds_of(const ir::Program& program, const Step& step) const;
  std::vector<heft::Task> make_tasks(const ir::Program& program, const ir::Values& operations);
  void take_measurements(const ir::Program& program, const ir::Values& operations, Threads threads);
  std::vector<ir::Side> allowed_sides(const ir::Program& program, const ir::Node& node) const;
  std::vector<std::optional<double>> times_of(const ir::Program& program, const ir::Node& node);
  double transfer_time(int64_t bytes) const;

  const Backend& backend_;
  const Ordering::Kind executor_;
  const bool uses_scheduler_;
  const bool is_measuring_;
  const int threads_;
  const std::filesystem::path folder_;
  const std::string file_name_;
  Times times_;
  std::string key_;
  bool has_warned_ = false;
};

}  // namespace hr
