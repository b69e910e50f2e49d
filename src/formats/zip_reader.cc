// Not by minizip: Debian 12's cannot read ZIP64, which NumPy writes from 2 GiB on.
#include "formats/zip_reader.h"

#include <zlib.h>

#include <algorithm>
#include <memory>

#include "base/fail.h"
#include "base/memory.h"
#include "headrace/interrupt.h"

namespace hr {

static constexpr uint64_t kMostUnpacked = uint64_t{64} << 30;
// Deflate can do no better than 1032 to 1, so entries that claim more overlap or lie.
static constexpr uint64_t kBestRatio = 1040;

ZipReader::ZipReader(std::string_view bytes, std::string_view remedy) : bytes_(bytes), remedy_(remedy) {
  const size_t end = bytes.rfind("PK\5\6");
  uint64_t count = number(part(bytes, end, 22), 10, 2), start = number(bytes, end + 16, 4);
  if (end >= 20 && bytes.substr(end - 20).starts_with("PK\6\7")) {
    const std::string_view wide = part(bytes, number(bytes, end - 12, 8), 56);
    count = number(wide, 32, 8), start = number(wide, 48, 8);
  }
  std::string_view directory = part(bytes, start, end - start);
  for (uint64_t unpacked = 0; entries_.size() < count;) {
    directory = add_entry(directory);
    if ((unpacked += std::min(entries_.back().size, kMostUnpacked + 1)) > kMostUnpacked)
      fail<InputError>("the archive unpacks to more than ", kMostUnpacked >> 30, " GiB, which is the limit");
    expect(unpacked <= kBestRatio * bytes.size());
  }
}

// Gives the rest of the directory.
std::string_view ZipReader::add_entry(std::string_view directory) {
  const auto field = [&](size_t at, size_t size) { return number(directory, at, size); };
  expect(directory.starts_with("PK\1\2"));
  Entry entry = {field(8, 2), field(10, 2), field(16, 4), field(20, 4), field(24, 4), field(42, 4)};
  const size_t name = field(28, 2), extras = field(30, 2), comment = field(32, 2);
  for (std::string_view rest = part(directory, 46 + name, extras); rest.size() >= 4;) {
    const std::string_view extra = part(rest, 4, number(rest, 2, 2));
    // ZIP64's extra holds those of these that did not fit.
    for (size_t at = 0; uint64_t * value : {&entry.size, &entry.packed_size, &entry.offset}) {
      if (number(rest, 0, 2) == 1 && *value == UINT32_MAX) *value = number(extra, at, 8), at += 8;
    }
    rest.remove_prefix(4 + extra.size());
  }
  names_.emplace_back(part(directory, 46, name)), entries_.push_back(entry);
  return directory.substr(part(directory, 0, 46 + name + extras + comment).size());
}

std::string ZipReader::read(size_t index) const {
  const Entry& entry = entries_[index];
  if ((entry.flags & 1) != 0 || (entry.method != 0 && entry.method != Z_DEFLATED))
    fail<InputError>(quote(names_[index]), " is encrypted, or packed by another method than deflate; ",
                     remedy_);
  const std::string_view header = part(bytes_, entry.offset, 30);
  expect(header.starts_with("PK\3\4"));
  const std::string_view packed =
      part(bytes_, entry.offset + 30 + number(header, 26, 2) + number(header, 28, 2), entry.packed_size);
  expect_room(entry.size);
  std::string bytes;
  entry.method == 0 ? void(bytes = packed.substr(0, entry.size)) : inflate_into(bytes, packed, entry.size);
  expect(bytes.size() == entry.size &&
         crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()) == entry.checksum);
  return bytes;
}

// In blocks, because zlib counts in 32 bits.
void ZipReader::inflate_into(std::string& bytes, std::string_view packed, size_t size) const {
  constexpr size_t kBlock = 1 << 20;
  z_stream stream = {};
  expect(inflateInit2(&stream, -MAX_WBITS) == Z_OK);
  const std::unique_ptr<z_stream, int (*)(z_stream*)> ending(&stream, inflateEnd);
  bytes.reserve(size);
  for (int status = Z_OK; stream.total_out < size; InterruptScope::poll()) {
    expect(status == Z_OK);
    bytes.resize(std::min<size_t>(size, stream.total_out + kBlock));
    stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(packed.data())) + stream.total_in;
    stream.avail_in = std::min<size_t>(packed.size() - stream.total_in, kBlock);
    stream.next_out = reinterpret_cast<Bytef*>(bytes.data()) + stream.total_out;
    stream.avail_out = bytes.size() - stream.total_out;
    status = inflate(&stream, Z_NO_FLUSH);
  }
}

void ZipReader::expect(bool is_sound) const {
  if (!is_sound) fail<InputError>("the archive is cut off or damaged; ", remedy_);
}

std::string_view ZipReader::part(std::string_view bytes, uint64_t at, uint64_t size) const {
  expect(at <= bytes.size() && size <= bytes.size() - at);
  return bytes.substr(at, size);
}

uint64_t ZipReader::number(std::string_view bytes, uint64_t at, size_t size) const {
  uint64_t value = 0;
  part(bytes, at, size).copy(reinterpret_cast<char*>(&value), size);
  return value;
}

}  // namespace hr
