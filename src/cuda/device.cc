#include "cuda/device.h"

#include <unistd.h>

#include <exception>
#include <optional>
#include <utility>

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
    const int count = open_module().count_gpus();
    for (int index = 0; index < count; ++index) found.push_back(name_of_gpu(index));
  } catch (const Error&) {
    // Asking for the device by name tells why.
  }
  return found;
}

static unsigned index_of_gpu(std::string_view name) {
  constexpr std::string_view kPrefix = "cuda:";
  if (name == "cuda") return 0;
  if (name.starts_with(kPrefix)) {
    if (const std::optional<unsigned> index = parse_number<unsigned>(name.substr(kPrefix.size())))
      return *index;
  }
  fail<InputError>("the device is ", quote(name), R"(, but must be "cpu", "cuda" or "cuda:N")");
}

Device& Device::named(std::string_view name) {
  const unsigned index = index_of_gpu(name);

  static auto& mutex = *new std::mutex;  // Both outlive threads at exit.
  static auto& opened = *new std::map<unsigned, Device*>;
  static const pid_t kProcess = getpid();
  try {
    if (getpid() != kProcess) fail<Error>("CUDA does not survive a fork; start the child process afresh");
    const std::lock_guard lock(mutex);
    Device*& device = opened[index];
    if (device != nullptr) return *device;
    const Module& module = open_module();
    if (index >= static_cast<unsigned>(module.count_gpus()))
      fail<InputError>("there is no such GPU; use one of ", quote_all(names()));
    if (module.caution != nullptr) log(LogLevel::kWarning, module.caution);
    const auto number = static_cast<int>(index);
    device = new Device(name_of_gpu(number), *module.open(number));
    return *device;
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

std::vector<std::string> Device::compile_in_parallel(std::span<const KernelLaunch* const> kernels) {
  std::vector<std::string> binaries(kernels.size());
  std::vector<std::exception_ptr> errors(kernels.size());
  ThreadPool& pool = ThreadPool::shared();
  pool.for_each(std::ssize(kernels), pool.size(), [&](int64_t i, int) {
    try {
      binaries[i] = driver_.compile(kernels[i]->source());
    } catch (...) {
      errors[i] = std::current_exception();
    }
  });
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
  return binaries;
}

std::vector<const Device::Function*> Device::functions_for(std::span<const KernelLaunch* const> kernels,
                                                           std::span<const std::string> binaries) {
  const std::lock_guard lock(function_mutex_);
  std::vector<const KernelLaunch*> missing;
  std::vector<std::string> missing_binaries;
  for (size_t i = 0; i < kernels.size(); ++i) {
    if (functions_.contains(kernels[i]->entry)) continue;
    missing.push_back(kernels[i]);
    if (!binaries.empty()) missing_binaries.push_back(binaries[i]);
  }
  if (binaries.empty()) missing_binaries = compile_in_parallel(missing);
  for (size_t i = 0; i < missing.size(); ++i) {
    // Machine code that does not load is not kept.
    const Handle handle = driver_.load(missing_binaries[i], missing[i]->name);
    functions_.emplace(missing[i]->entry, Function{std::move(missing_binaries[i]), handle});
  }

  std::vector<const Function*> functions;
  for (const KernelLaunch* kernel : kernels) functions.push_back(&functions_.at(kernel->entry));
  return functions;
}

std::shared_ptr<const Algorithm> Device::algorithm_for(const Problem& problem, int32_t number) {
  const std::lock_guard lock(algorithm_mutex_);
  std::shared_ptr<const Algorithm> algorithm = algorithms_[problem].lock();
  if (algorithm && (number == Driver::kEveryAlgorithm || number == algorithm->number)) return algorithm;
  Algorithms offered = driver_.algorithms(problem, number);
  if (offered.empty() && number != Driver::kEveryAlgorithm)
    offered = driver_.algorithms(problem, Driver::kEveryAlgorithm);
  if (offered.empty()) return nullptr;
  algorithm = offered.size() == 1 ? offered[0] : fastest_of(offered, problem, driver_);
  std::erase_if(algorithms_, [](const auto& entry) { return entry.second.expired(); });
  algorithms_[problem] = algorithm;
  return algorithm;
}

}  // namespace hr::cuda
