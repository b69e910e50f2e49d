// A .npz file is a zip archive of .npy files.
#include <minizip/unzip.h>
#include <minizip/zip.h>

#include <memory>

#include "base/fail.h"
#include "base/file.h"
#include "formats/npy.h"

namespace hr {
namespace {

constexpr size_t kLargestEntry = size_t{16} << 30;
constexpr size_t kBlock = size_t{1} << 20;

[[noreturn]] void damaged() {
  fail<InputError>("the archive is cut off or damaged; write it again with numpy.savez");
}

std::string entry_name(unzFile archive) {
  unz_file_info64 info = {};
  std::string name(UINT16_MAX, '\0');
  if (unzGetCurrentFileInfo64(archive, &info, name.data(), name.size(), nullptr, 0, nullptr, 0) != UNZ_OK)
    damaged();
  name.resize(info.size_filename);
  return name;
}

std::string entry_bytes(unzFile archive) {
  if (unzOpenCurrentFile(archive) != UNZ_OK) damaged();
  std::string bytes, block(kBlock, '\0');
  while (const int count = unzReadCurrentFile(archive, block.data(), kBlock)) {
    if (count < 0) damaged();
    bytes.append(block.data(), count);
    if (bytes.size() > kLargestEntry)
      fail<InputError>("it unpacks to more than ", kLargestEntry >> 30, " GiB");
  }
  if (unzCloseCurrentFile(archive) != UNZ_OK) damaged();
  return bytes;
}

NamedArrays read_npz(const std::filesystem::path& path) {
  const std::unique_ptr<void, int (*)(unzFile)> archive(unzOpen64(path.c_str()), unzClose);
  if (!archive) damaged();
  NamedArrays arrays;
  for (int status = unzGoToFirstFile(archive.get()); status != UNZ_END_OF_LIST_OF_FILE;
       status = unzGoToNextFile(archive.get())) {
    if (status != UNZ_OK) damaged();
    std::string name = entry_name(archive.get());
    if (name.ends_with(".npy")) name.resize(name.size() - 4);
    try {
      arrays.emplace_back(name, decode_npy(entry_bytes(archive.get())));
    } catch (const Error&) {
      rethrow_at(join("array ", quote(name)));
    }
  }
  return arrays;
}

bool add_entry(zipFile archive, const std::string& name, std::string_view bytes) {
  constexpr unsigned kUtf8Names = 1U << 11;
  zip_fileinfo info = {};
  info.tmz_date.tm_mday = 1;
  info.tmz_date.tm_year = 1980;
  if (zipOpenNewFileInZip4_64(archive, name.c_str(), &info, nullptr, 0, nullptr, 0, nullptr, /*method=*/0,
                              /*level=*/0, /*raw=*/0, -MAX_WBITS, DEF_MEM_LEVEL, Z_DEFAULT_STRATEGY, nullptr,
                              0, 0, kUtf8Names, /*zip64=*/bytes.size() >= UINT32_MAX ? 1 : 0) != ZIP_OK) {
    return false;
  }
  for (size_t at = 0; at < bytes.size(); at += kBlock) {
    const std::string_view block = bytes.substr(at, kBlock);
    if (zipWriteInFileInZip(archive, block.data(), static_cast<unsigned>(block.size())) != ZIP_OK)
      return false;
  }
  return zipCloseFileInZip(archive) == ZIP_OK;
}

}  // namespace

NamedArrays read_arrays(const std::filesystem::path& path) {
  const FileBytes file(path);
  try {
    return file.bytes().starts_with("PK") ? read_npz(path) : NamedArrays{{"", decode_npy(file.bytes())}};
  } catch (const Error&) {
    rethrow_at(quote(path.native()));
  }
}

void write_npz(const std::filesystem::path& path, const NamedArrays& arrays) {
  AtomicFile file(path);
  const auto close = [](zipFile archive) { return zipClose(archive, nullptr); };
  std::unique_ptr<void, decltype(close)> archive(
      zipOpen64(file.temporary_path().c_str(), APPEND_STATUS_CREATE), close);
  if (!archive) fail_on_file("write", path);
  for (const auto& [name, tensor] : arrays) {
    if (!add_entry(archive.get(), name + ".npy", encode_npy(tensor))) fail_on_file("write", path);
  }
  if (close(archive.release()) != ZIP_OK) fail_on_file("write", path);
  file.commit();
}

}  // namespace hr
