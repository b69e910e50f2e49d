// Where paths lead, and what is in the folders that files are saved to.
#pragma once

#include <filesystem>

#include "base/descriptor.h"

namespace hr {

/// Absolute and free of links, even if it leads to nothing yet.
std::filesystem::path resolve_links(const std::filesystem::path& path);
/// Whether a save writes to it in place: a pipe, a device, or an open descriptor such as /dev/stdout.
bool is_stream(const std::filesystem::path& path);
/// Whether two paths lead to one file, or would once it is made.
bool is_same_file(const std::filesystem::path& first, const std::filesystem::path& second);
/// Whether the path still leads to the file that is open.
bool is_still_at(int descriptor, const std::filesystem::path& path);
/// As `open` with O_NONBLOCK, but it waits for the reader of a pipe. Both waits can be interrupted.
Descriptor open_interruptibly(const std::filesystem::path& path, int flags);
/// For POLLIN or POLLOUT.
void wait_until_ready(int descriptor, short events);

/// A hidden name in the folder that no other process has, on any machine. Hold `flock` on such a file.
std::filesystem::path temporary_name_in(const std::filesystem::path& folder);
/// Removes the files of such names whose writers were killed.
void remove_abandoned_files(const std::filesystem::path& folder);

/// Where a library of this name lies, if it was installed with libheadrace.so.
std::filesystem::path sibling_library(std::string_view name);

}  // namespace hr
