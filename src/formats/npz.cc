// A .npz file is a zip archive of .npy files.
#include <minizip/zip.h>

#include <memory>

#include "base/fail.h"
#include "base/file.h"
#include "formats/npy.h"
#include "formats/zip_reader.h"

namespace hr {
namespace {

constexpr size_t kBlock = size_t{1} << 20;

NamedArrays read_npz(std::string_view bytes) {
  const ZipReader archive(bytes, "write it again with numpy.savez");
  NamedArrays arrays;
  for (std::string name : archive.names()) {
    if (name.ends_with(".npy")) name.resize(name.size() - 4);
    try {
      arrays.emplace_back(name, decode_npy(archive.read(arrays.size())));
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

// The stream stays open when the archive is closed.
zipFile open_archive_on(std::FILE* stream) {
  zlib_filefunc64_def functions = {};
  fill_fopen64_filefunc(&functions);
  functions.opaque = stream;
  functions.zopen64_file = [](void* opaque, const void*, int) { return opaque; };
  functions.zclose_file = [](void*, void*) { return 0; };
  return zipOpen2_64("", APPEND_STATUS_CREATE, nullptr, &functions);
}

}  // namespace

NamedArrays read_arrays(const std::filesystem::path& path) {
  const FileBytes file(path);
  try {
    NamedArrays arrays =
        file.bytes().starts_with("PK") ? read_npz(file.bytes()) : NamedArrays{{"", decode_npy(file.bytes())}};
    file.check_read_whole();
    return arrays;
  } catch (const Error&) {
    rethrow_at(quote(path.native()));
  }
}

void write_npz(const std::filesystem::path& path, const NamedArrays& arrays) {
  AtomicFile file(path);
  const auto close = [](zipFile archive) { return zipClose(archive, nullptr); };
  std::unique_ptr<void, decltype(close)> archive(open_archive_on(file.stream()), close);
  if (!archive) fail_on_file("write", path);
  for (const auto& [name, tensor] : arrays) {
    if (!add_entry(archive.get(), name + ".npy", encode_npy(tensor))) fail_on_file("write", path);
  }
  if (close(archive.release()) != ZIP_OK) fail_on_file("write", path);
  file.commit();
}

}  // namespace hr
