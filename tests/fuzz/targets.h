// The fuzz targets. Each takes a file's bytes as far as a user's call would, and lets only hr::Error pass.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "headrace/headrace.h"

namespace hr::fuzz {

using Target = void(std::string_view bytes);

void model(std::string_view bytes);
void package(std::string_view bytes);
void cache_entry(std::string_view bytes);
void arrays(std::string_view bytes);
void checkpoint(std::string_view bytes);
void table(std::string_view bytes);
void image(std::string_view bytes);
void gguf(std::string_view bytes);
void language_folder(std::string_view bytes);
void pipeline(std::string_view bytes);
void http_connection(std::string_view bytes);
void http2_connection(std::string_view bytes);
void http_body(std::string_view bytes);
void grpc_message(std::string_view bytes);
void triton_config(std::string_view bytes);

/// This process's own folder. It starts with a copy of the files that the seeds name.
const std::filesystem::path& scratch();
std::filesystem::path write_file(const std::filesystem::path& path, std::string_view bytes);

/// What follows `prefix` on the command line.
std::string option_in(std::span<char*> arguments, std::string_view prefix);

/// Ends the process, as a finding.
[[noreturn]] void report(std::string_view finding);

/// Changes one field somewhere in a protobuf message, and keeps the lengths around it right.
std::string mutate_message(std::string_view message, uint32_t seed);
/// Changes one value or key. Text that is not JSON stays as it is.
std::string mutate_json(std::string_view text, uint32_t seed);
/// Changes one aligned word, which keeps a flatbuffer's offsets right.
void mutate_word(std::span<uint8_t> bytes, uint32_t seed);

}  // namespace hr::fuzz
