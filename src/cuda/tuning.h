#pragma once

#include "cuda/driver.h"
#include "headrace/error.h"

namespace hr::cuda {

/// Every algorithm failed. The cause may pass, so the outcome must not be stored.
class TuningError : public Error {
 public:
  using Error::Error;
};

/// Times each on made-up data, and passes over those that fail. Throws TuningError if all do.
std::shared_ptr<const Algorithm> fastest_of(const Algorithms& algorithms, const Problem& problem,
                                            Driver& driver);

}  // namespace hr::cuda
