#include "formats/zip_reader.h"

#include <zip.h>

#include <algorithm>
#include <cstdint>

#include "base/fail.h"
#include "base/memory.h"
#include "headrace/interrupt.h"

namespace hr {
namespace {

constexpr uint64_t kMaxUnpackedBytes = uint64_t{64} << 30;
// Deflate can do no better than 1032 to 1, so entries that claim more overlap or lie.
constexpr uint64_t kBestCompressionRatio = 1040;
constexpr size_t kUnpackedBetweenPolls = 1 << 20;

// Null if the bytes are no archive.
zip_t* open_zip(std::string_view bytes) {
  zip_source_t* source = zip_source_buffer_create(bytes.data(), bytes.size(), /*freep=*/0, nullptr);
  if (source == nullptr) return nullptr;
  zip_t* archive = zip_open_from_source(source, ZIP_RDONLY, nullptr);
  if (archive == nullptr) zip_source_free(source);
  return archive;
}

}  // namespace

ZipReader::ZipReader(std::string_view bytes, std::string_view remedy)
    : remedy_(remedy), archive_(open_zip(bytes), zip_discard) {
  if (!archive_) refuse_as_damaged();
  const zip_int64_t count = zip_get_num_entries(archive_.get(), 0);
  uint64_t unpacked_bytes = 0;
  for (zip_int64_t index = 0; index < count; ++index) {
    zip_stat_t entry;
    if (zip_stat_index(archive_.get(), index, ZIP_FL_ENC_RAW, &entry) != 0) refuse_as_damaged();
    if (entry.size > kMaxUnpackedBytes - unpacked_bytes) {
      fail<InputError>("the archive unpacks to more than ", kMaxUnpackedBytes >> 30,
                       " GiB, which is the limit");
    }
    unpacked_bytes += entry.size;
    if (unpacked_bytes > kBestCompressionRatio * bytes.size()) refuse_as_damaged();
    names_.emplace_back(entry.name);
  }
}

std::string ZipReader::read(size_t index) const {
  zip_stat_t entry;
  if (zip_stat_index(archive_.get(), index, ZIP_FL_ENC_RAW, &entry) != 0) refuse_as_damaged();
  // The bound on the ratio holds only for these methods.
  const bool has_usual_method = entry.comp_method == ZIP_CM_STORE || entry.comp_method == ZIP_CM_DEFLATE;
  if (entry.encryption_method != ZIP_EM_NONE || !has_usual_method) {
    fail<InputError>(quote(names_[index]), " is encrypted, or packed by another method than deflate; ",
                     remedy_);
  }
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(zip_fopen_index(archive_.get(), index, 0),
                                                               zip_fclose);
  if (!file) refuse_as_damaged();

  expect_room(entry.size);
  std::string contents;
  contents.reserve(entry.size);
  while (contents.size() < entry.size) {
    const size_t done = contents.size();
    const size_t wanted = std::min<size_t>(entry.size - done, kUnpackedBetweenPolls);
    contents.resize(done + wanted);
    if (zip_fread(file.get(), &contents[done], wanted) != static_cast<zip_int64_t>(wanted))
      refuse_as_damaged();
    InterruptScope::poll();
  }
  // libzip compares the checksum when a read meets the end.
  char beyond_end = 0;
  if (zip_fread(file.get(), &beyond_end, 1) != 0) refuse_as_damaged();
  return contents;
}

void ZipReader::refuse_as_damaged() const {
  fail<InputError>("the archive is cut off or damaged; ", remedy_);
}

}  // namespace hr
