#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/device_memory.h"
#include "base/hash.h"
#include "cuda/codegen/node_work.h"

namespace hr::cuda {

/// One GPU, and what all models on it share. It is never destroyed.
class Device final : public DeviceMemory {
 public:
  /// By a name such as "cuda" or "cuda:1". Throws Error with what is missing.
  static Device& named(std::string_view name);
  /// Empty if the module, the driver or a GPU is missing.
  static std::vector<std::string> names();

  std::string_view name() const override { return name_; }
  std::shared_ptr<void> allocate(size_t bytes) override { return driver_.allocate(bytes); }
  void copy(void* to, const void* from, size_t bytes) override;
  void clear(void* memory, size_t bytes) override;
  void while_current(const std::function<void()>& action) override { driver_.while_current(action); }
  Driver& driver() const { return driver_; }

  struct Function {
    std::string binary;
    Handle handle;
  };
  /// Each kernel is compiled and loaded once in the process. `binaries` is empty, or has each one's stored
  /// machine code.
  std::vector<const Function*> functions_for(std::span<const KernelLaunch* const> kernels,
                                             std::span<const std::string> binaries);
  /// The one with this number, or else the fastest. Null if the library has none. Throws TuningError.
  std::shared_ptr<const Algorithm> algorithm_for(const Problem& problem,
                                                 int32_t number = Driver::kEveryAlgorithm);

 private:
  Device(std::string name, Driver& driver);
  std::vector<std::string> compile_in_parallel(std::span<const KernelLaunch* const> kernels);

  const std::string name_;
  Driver& driver_;
  std::mutex copy_mutex_;
  std::unique_ptr<Queue> copies_;

  std::mutex function_mutex_;
  /// By the source of their entries.
  std::unordered_map<std::string, Function> functions_;

  std::mutex algorithm_mutex_;
  std::map<Problem, std::weak_ptr<const Algorithm>> algorithms_;
};

}  // namespace hr::cuda
