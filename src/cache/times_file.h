// The scheduler's measurements in a cache folder. All models share them, on one target with as many threads.
#pragma once

#include <string>
#include <string_view>

#include "cache/folder.h"
#include "plan/times.h"

namespace hr::cache {

std::string times_name(std::string_view target, int threads);
bool is_times_name(const std::string& name);

/// Empty if the file is missing, damaged or of another version.
Times read_times(const Path& folder, const std::string& name);
/// Adds to what is there. Trouble with the disk is a warning.
void add_times(const Path& folder, const std::string& name, const Times& fresh);

}  // namespace hr::cache
