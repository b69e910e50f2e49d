#include <deque>

#include "base/bytes.h"
#include "base/fail.h"
#include "base/file.h"
#include "formats/npy.h"
#include "formats/zip_reader.h"
#include "formats/zip_writer.h"

namespace hr {
namespace {

constexpr std::string_view kNpyExtension = ".npy";

NamedArrays decode_npz(std::string_view bytes) {
  const ZipReader archive(bytes, "write it again with numpy.savez");
  NamedArrays arrays;
  for (size_t index = 0; index < archive.names().size(); ++index) {
    std::string name = archive.names()[index];
    if (name.ends_with(kNpyExtension)) name.resize(name.size() - kNpyExtension.size());
    try {
      arrays.emplace_back(name, decode_npy(archive.read(index)));
    } catch (const Error&) {
      rethrow_at(join("array ", quote(name)));
    }
  }
  return arrays;
}

}  // namespace

NamedArrays decode_arrays(std::string_view bytes, const std::shared_ptr<const void>& owner) {
  if (bytes.starts_with("PK")) return decode_npz(bytes);
  return {{"", decode_npy(bytes, owner)}};
}

NamedArrays read_arrays(const std::filesystem::path& path) {
  const FileBytes file(path);
  try {
    NamedArrays arrays = decode_arrays(file.bytes());
    file.check_read_whole();
    return arrays;
  } catch (const Error&) {
    rethrow_at(quote(path.native()));
  }
}

void write_npz(const std::filesystem::path& path, const NamedArrays& arrays) {
  // The entries point into these, so they must not move.
  std::deque<EncodedNpy> files;
  std::vector<ZipEntry> entries;
  for (const auto& [name, tensor] : arrays) {
    const EncodedNpy& file = files.emplace_back(encode_npy(tensor));
    entries.push_back({.name = join(name, kNpyExtension), .parts = {file.header, bytes_in(file.elements)}});
  }
  write_zip(path, entries);
}

}  // namespace hr
