#include "cuda/device.h"

#include <unistd.h>

#include <algorithm>

#include "base/fail.h"
#include "base/log.h"
#include "base/numbers.h"
#include "base/thread_pool.h"
#include "cuda/open_module.h"
#include "cuda/tuning.h"

namespace hr::cuda {

static std::string name_of_gpu(int index) { return index == 0 ? "cuda" : join("cuda:", index); }

std::vector<std::string> Device::names() {
  std::vector<std::string> found;
  try {
    for (int index = 0, count = open_module().count_gpus(); index < count; ++index)
      found.push_back(name_of_gpu(index));
  } catch (const Error&) {
    // Asking for the device by name tells why.
  }
  return found;
}

Device& Device::named(std::string_view name) {
  const std::optional<unsigned> number =
      name.starts_with("cuda:") ? parse_number<unsigned>(name.substr(5)) : std::nullopt;
  const unsigned index = number.value_or(0);
  if (name != "cuda" && !number)
    fail<InputError>("the device is ", quote(name), R"(, but must be "cpu", "cuda" or "cuda:N")");

  static auto& mutex = *new std::mutex;  // Both outlive threads at exit.
  static auto& opened = *new std::map<unsigned, Device*>;
  static const pid_t kProcess = getpid();
  try {
    if (getpid() != kProcess) fail<Error>("CUDA does not survive a fork; start the child process afresh");
    const std::lock_guard lock(mutex);
    Device*& device = opened[index];
    if (device != nullptr) return *device;
    if (index >= static_cast<unsigned>(open_module().count_gpus()))
      fail<InputError>("there is no such GPU; use one of ", quote_all(names()));
    if (open_module().caution != nullptr) log(LogLevel::kWarning, open_module().caution);
    const auto number = static_cast<int>(index);
    return *(device = new Device(name_of_gpu(number), *open_module().open(number)));
  } catch (const Error&) {
    rethrow_at(join("cannot use the device ", quote(name)));
  }
}

Device::Device(std::string name, Driver& driver)
    : name_(std::move(name)), driver_(driver), copies_(driver.make_queue()) {}

void Device::copy(void* to, const void* from, size_t bytes) {
  const std::lock_guard lock(copy_mutex_);
  copies_->follow_default_stream();
  copies_->copy(to, from, bytes);
  copies_->wait();
}

void Device::clear(void* memory, size_t bytes) {
  const std::lock_guard lock(copy_mutex_);
  copies_->clear(memory, bytes);
  copies_->wait();
}

std::vector<const Device::Function*> Device::functions_for(std::span<const KernelLaunch* const> kernels,
                                                           std::span<const std::string> binaries) {
  const std::lock_guard lock(function_mutex_);
  std::vector<Function*> found;
  std::vector<size_t> missing;
  for (size_t i = 0; i < kernels.size(); ++i) {
    Function& function = *found.emplace_back(&functions_[kernels[i]->entry]);
    if (function.binary.empty())
      binaries.empty() ? missing.push_back(i) : void(function.binary = binaries[i]);
  }
  std::vector<std::exception_ptr> errors(missing.size());
  ThreadPool& pool = ThreadPool::shared();
  pool.for_each(std::ssize(missing), pool.size(), [&](int64_t task, int) {
    try {
      found[missing[task]]->binary = driver_.compile(kernels[missing[task]]->source());
    } catch (...) {
      errors[task] = std::current_exception();
    }
  });
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
  for (size_t i = 0; i < kernels.size(); ++i) {
    if (found[i]->handle) continue;
    // Machine code that does not load is not kept.
    std::string binary = std::exchange(found[i]->binary, {});
    found[i]->handle = driver_.load(binary, kernels[i]->name);
    found[i]->binary = std::move(binary);
  }
  return {found.begin(), found.end()};
}

std::shared_ptr<const Routine> Device::routine_for(const Problem& problem, int32_t number) {
  const std::lock_guard lock(routine_mutex_);
  std::shared_ptr<const Routine> routine = routines_[problem].lock();
  if (routine && (number == Driver::kEveryRoutine || number == routine->number)) return routine;
  Routines offered = driver_.routines(problem, number);
  if (offered.empty() && number != Driver::kEveryRoutine)
    offered = driver_.routines(problem, Driver::kEveryRoutine);
  if (offered.empty()) return nullptr;
  routine = offered.size() == 1 ? offered[0] : fastest_of(offered, problem, driver_);
  std::erase_if(routines_, [](const auto& entry) { return entry.second.expired(); });
  return routines_[problem] = routine, routine;
}

}  // namespace hr::cuda
