#pragma once

#include <map>
#include <mutex>
#include <unordered_map>

#include "base/device_memory.h"
#include "base/hash.h"
#include "cuda/recipe.h"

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
  Driver& driver() const { return driver_; }

  struct Function {
    std::string binary;
    Handle handle;
  };
  /// Loads each once in the process. It compiles those that `binaries`, which may be empty, lacks.
  std::vector<const Function*> functions_for(std::span<const KernelLaunch* const> kernels,
                                             std::span<const std::string> binaries);
  /// The one with this number, or else the fastest. Null if the library has none.
  std::shared_ptr<const Routine> routine_for(const Problem& problem, int32_t number = Driver::kEveryRoutine);

 private:
  Device(std::string name, Driver& driver);

  const std::string name_;
  Driver& driver_;
  std::mutex copy_mutex_, function_mutex_, routine_mutex_;
  std::unique_ptr<Queue> copies_;
  std::unordered_map<std::string, Function> functions_;
  std::map<Problem, std::weak_ptr<const Routine>> routines_;
};

}  // namespace hr::cuda
