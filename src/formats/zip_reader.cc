#include "formats/zip_reader.h"

#include <minizip/unzip.h>

#include "base/fail.h"

namespace hr {
namespace {

constexpr size_t kLargestEntry = size_t{16} << 30;
constexpr size_t kReadSize = size_t{1} << 20;

using Cursor = ZipReader::Cursor;

uLong read_bytes(void*, void* stream, void* target, uLong size) {
  Cursor& cursor = *static_cast<Cursor*>(stream);
  const size_t count = cursor.bytes.copy(static_cast<char*>(target), size, cursor.at);
  return cursor.at += count, count;
}

long seek(void*, void* stream, ZPOS64_T offset, int origin) {
  Cursor& cursor = *static_cast<Cursor*>(stream);
  offset += origin == ZLIB_FILEFUNC_SEEK_CUR   ? cursor.at
            : origin == ZLIB_FILEFUNC_SEEK_END ? cursor.bytes.size()
                                               : 0;
  return offset > cursor.bytes.size() ? -1 : (cursor.at = offset, 0);
}

unzFile open(Cursor& cursor) {
  const auto nothing = [](void*, void*) { return 0; };
  zlib_filefunc64_def functions = {
      [](void* stream, const void*, int) { return stream; },
      read_bytes,
      nullptr,
      [](void*, void* stream) -> ZPOS64_T { return static_cast<Cursor*>(stream)->at; },
      seek,
      nothing,
      nothing,
      &cursor};
  return unzOpen2_64("", &functions);
}

}  // namespace

ZipReader::ZipReader(std::string_view bytes, std::string_view remedy)
    : cursor_{bytes}, remedy_(remedy), archive_(open(cursor_), unzClose) {
  expect(archive_ != nullptr);
  std::string name(UINT16_MAX, '\0');
  for (int status = unzGoToFirstFile(archive_.get()); status != UNZ_END_OF_LIST_OF_FILE;
       status = unzGoToNextFile(archive_.get())) {
    unz_file_info64 info = {};
    unz64_file_pos place = {};
    expect(status == UNZ_OK && unzGetFilePos64(archive_.get(), &place) == UNZ_OK &&
           unzGetCurrentFileInfo64(archive_.get(), &info, name.data(), name.size(), nullptr, 0, nullptr, 0) ==
               UNZ_OK);
    names_.push_back(name.substr(0, info.size_filename));
    places_.push_back({place.pos_in_zip_directory, place.num_of_file});
  }
}

std::string ZipReader::read(size_t entry) const {
  const unz64_file_pos place = {places_[entry].offset, places_[entry].number};
  expect(unzGoToFilePos64(archive_.get(), &place) == UNZ_OK && unzOpenCurrentFile(archive_.get()) == UNZ_OK);
  std::string bytes, block(kReadSize, '\0');
  while (const int count = unzReadCurrentFile(archive_.get(), block.data(), kReadSize)) {
    expect(count > 0);
    bytes.append(block.data(), count);
    if (bytes.size() > kLargestEntry)
      fail<InputError>("it unpacks to more than ", kLargestEntry >> 30, " GiB");
  }
  expect(unzCloseCurrentFile(archive_.get()) == UNZ_OK);
  return bytes;
}

void ZipReader::expect(bool is_sound) const {
  if (!is_sound) fail<InputError>("the archive is cut off or damaged; ", remedy_);
}

}  // namespace hr
