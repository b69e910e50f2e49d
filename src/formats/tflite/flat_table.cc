#include "formats/tflite/flat_table.h"

#include <flatbuffers/flatbuffers.h>

#include <algorithm>
#include <utility>

#include "base/fail.h"

namespace hr::tflite {

// Reading a file may copy this many times its size, and kExtraBudget more.
static constexpr size_t kMaxExpansion = 64;
static constexpr size_t kExtraBudget = size_t{64} << 20;
// Roughly what the reader keeps for each table.
static constexpr size_t kBytesPerTable = 64;
static constexpr size_t kOffsetBytes = sizeof(flatbuffers::uoffset_t);

// What all tables of one file share.
class FlatBuffer {
 public:
  // What lies past 2 GB is data, which no table points to.
  explicit FlatBuffer(std::string_view bytes)
      : start(reinterpret_cast<const uint8_t*>(bytes.data())),
        size(bytes.size()),
        budget(kMaxExpansion * size + kExtraBudget),
        verifier(start, std::min<size_t>(size, FLATBUFFERS_MAX_BUFFER_SIZE - 1), /*max_depth=*/64,
                 /*max_tables=*/UINT32_MAX) {}

  void expect(bool is_valid) const {
    if (!is_valid)
      fail<ModelError>("it is damaged, or cut off after ", size, " bytes; download or convert it again");
  }

  const uint8_t* start;
  size_t size, budget;
  flatbuffers::Verifier verifier;
};

FlatTable::FlatTable(std::shared_ptr<FlatBuffer> buffer, const uint8_t* start)
    : buffer_(std::move(buffer)), start_(start) {
  if (start == nullptr) return;
  buffer_->expect(buffer_->verifier.VerifyTableStart(start) && buffer_->verifier.EndTable());
  spend(kBytesPerTable);
}

FlatTable FlatTable::root_of(std::string_view bytes) {
  const FlatTable outside(std::make_shared<FlatBuffer>(bytes), nullptr);
  outside.buffer_->expect(bytes.size() >= 8);
  return {outside.buffer_, outside.follow(outside.buffer_->start)};
}

const uint8_t* FlatTable::find(int slot, size_t size) const {
  if (start_ == nullptr) return nullptr;
  const auto offset = reinterpret_cast<const flatbuffers::Table*>(start_)->GetOptionalFieldOffset(
      flatbuffers::FieldIndexToOffset(static_cast<flatbuffers::voffset_t>(slot)));
  if (offset == 0) return nullptr;
  buffer_->expect(buffer_->verifier.VerifyFieldStruct(start_, offset, size, std::min<size_t>(size, 4)));
  return start_ + offset;
}

const uint8_t* FlatTable::follow(const uint8_t* offset) const {
  if (offset == nullptr) return nullptr;
  const flatbuffers::uoffset_t distance = buffer_->verifier.VerifyOffset(offset - buffer_->start);
  buffer_->expect(distance != 0);
  return offset + distance;
}

std::string_view FlatTable::bytes(int slot, size_t element_size) const {
  const uint8_t* vector = follow(find(slot, kOffsetBytes));
  if (vector == nullptr) return "";
  buffer_->expect(buffer_->verifier.VerifyVectorOrString(vector, element_size));
  return {reinterpret_cast<const char*>(vector) + sizeof(uint32_t),
          flatbuffers::ReadScalar<uint32_t>(vector) * element_size};
}

std::string FlatTable::text(int slot) const {
  const std::string_view stored = bytes(slot);
  spend(stored.size());
  return std::string(stored);
}

FlatTable FlatTable::table(int slot) const { return {buffer_, follow(find(slot, kOffsetBytes))}; }

std::vector<FlatTable> FlatTable::tables(int slot) const {
  const std::string_view offsets = bytes(slot, kOffsetBytes);
  std::vector<FlatTable> all;
  for (size_t at = 0; at < offsets.size(); at += kOffsetBytes)
    all.push_back({buffer_, follow(reinterpret_cast<const uint8_t*>(&offsets[at]))});
  return all;
}

void FlatTable::spend(size_t bytes) const {
  if (bytes == 0) return;
  if (bytes > buffer_->budget)
    fail<ModelError>("it would expand to more than ", kMaxExpansion,
                     " times its size, which no sound model does");
  buffer_->budget -= bytes;
}

}  // namespace hr::tflite
