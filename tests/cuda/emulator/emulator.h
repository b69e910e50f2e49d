// A stand-in for the CUDA module, which runs the same kernel sources on the host. Its memory cannot be read
// through the addresses that it gives out, and its queues do nothing until they are waited for, so a missing
// copy or wait always shows.
#pragma once

#include "cuda/driver.h"

namespace hr::cuda {

/// Where a device address really is. Throws Error if it is the host's.
void* host_address(const void* device_address);

class DeferringQueue : public Queue {
 public:
  virtual void defer(std::function<void()> work) = 0;
};

std::string compile_for_host(const std::string& source);
Handle load_on_host(const std::string& binary);
void run_on_host(const Handle& function, uint32_t blocks, uint32_t threads, const void* arguments);

Algorithms plain_algorithms(const Problem& problem, int32_t number);

}  // namespace hr::cuda
