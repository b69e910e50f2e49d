#pragma once

#include "headrace/model.h"
#include "lower/driver/source.h"
#include "plan/backend.h"

namespace hr {

/// For the device, placement and precision in `options`. Throws InputError if they do not fit `source`, and
/// Error if a device cannot be used.
std::unique_ptr<const Backend> backend_for(const ModelOptions& options, const lower::Source& source);

}  // namespace hr
