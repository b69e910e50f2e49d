#include "formats/zip_writer.h"

#include <zip.h>

#include <memory>
#include <new>
#include <system_error>
#include <tuple>

#include "base/fail.h"
#include "base/file.h"
#include "base/memory.h"

namespace hr {
namespace {

using ZipSource = std::unique_ptr<zip_source_t, void (*)(zip_source_t*)>;

// The first of January 1980, so that the same entries always give the same file.
constexpr zip_uint16_t kEarliestDosDate = 1 << 5 | 1;

// The source refers to the parts, and does not copy them.
ZipSource zip_source_of(const std::vector<std::string_view>& parts) {
  std::vector<zip_buffer_fragment_t> fragments;
  for (const std::string_view part : parts) {
    auto* data = reinterpret_cast<zip_uint8_t*>(const_cast<char*>(part.data()));
    if (!part.empty()) fragments.push_back({data, part.size()});
  }
  ZipSource source(
      zip_source_buffer_fragment_create(fragments.data(), fragments.size(), /*freep=*/0, nullptr),
      zip_source_free);
  if (!source) throw std::bad_alloc();
  return source;
}

bool add_zip_entry(zip_t* archive, const ZipEntry& entry) {
  ZipSource source = zip_source_of(entry.parts);
  const zip_int64_t index = zip_file_add(archive, entry.name.c_str(), source.get(), ZIP_FL_OVERWRITE);
  if (index < 0) return false;
  std::ignore = source.release();  // The archive owns it now.
  return zip_set_file_compression(archive, index, ZIP_CM_STORE, 0) == 0 &&
         zip_file_set_dostime(archive, index, 0, kEarliestDosDate, 0) == 0;
}

[[noreturn]] void fail_on_zip(const std::filesystem::path& path, zip_error_t* error) {
  throw FileError(join("cannot write ", quote(path.native()), ": ", zip_error_strerror(error)),
                  std::make_error_code(std::errc::io_error));
}

// In memory, since libzip would replace a file by its own rules and not by those of AtomicFile.
ZipSource pack_zip(const std::filesystem::path& path, std::span<const ZipEntry> entries) {
  ZipSource packed = zip_source_of({});
  std::unique_ptr<zip_t, void (*)(zip_t*)> archive(zip_open_from_source(packed.get(), ZIP_TRUNCATE, nullptr),
                                                   zip_discard);
  if (!archive) throw std::bad_alloc();
  // The archive has taken over one reference, so `packed` needs another.
  zip_source_keep(packed.get());
  for (const ZipEntry& entry : entries) {
    if (!add_zip_entry(archive.get(), entry)) fail_on_zip(path, zip_get_error(archive.get()));
  }
  if (zip_close(archive.get()) != 0) fail_on_zip(path, zip_get_error(archive.get()));
  std::ignore = archive.release();  // Closing has freed it.
  return packed;
}

}  // namespace

void write_zip(const std::filesystem::path& path, std::span<const ZipEntry> entries) {
  AtomicFile file(path);
  size_t total_size = 0;
  for (const ZipEntry& entry : entries) {
    for (const std::string_view part : entry.parts) total_size += part.size();
  }
  expect_room(total_size);
  const ZipSource packed = pack_zip(path, entries);
  if (zip_source_open(packed.get()) != 0) fail_on_zip(path, zip_source_error(packed.get()));
  std::string block(1 << 16, '\0');
  while (true) {
    const zip_int64_t count = zip_source_read(packed.get(), block.data(), block.size());
    if (count < 0) fail_on_zip(path, zip_source_error(packed.get()));
    if (count == 0) break;
    file.write({block.data(), static_cast<size_t>(count)});
  }
  file.commit();
}

}  // namespace hr
