// The standard's operators on strings, and the hash of scikit-learn's FeatureHasher.
#include <utf8.h>
#include <utf8proc.h>

#include <algorithm>
#include <bit>
#include <iterator>
#include <string>
#include <unordered_set>

#include "base/bytes.h"
#include "base/dtype_traits.h"
#include "base/fail.h"
#include "base/interrupt.h"
#include "base/memory.h"
#include "lower/host/host_call.h"
#include "lower/lowering.h"
#include "lower/strings/text.h"

namespace hr::lower {
namespace {

Tensor broadcast_tensor(const Tensor& x, const Shape& shape) {
  Builder b;
  return b.contents(b.broadcast(b.constant(ir::Literal{x}), shape));
}

Data string_concat(HostCall& call) {
  const Shape shape = broadcast_shapes(call.tensor(0).shape(), call.tensor(1).shape());
  const Tensor heads = broadcast_tensor(call.tensor(0), shape);
  const Tensor tails = broadcast_tensor(call.tensor(1), shape);
  const auto head = [&](int64_t i) { return call.strings[string_ids_in(heads)[i]]; };
  const auto tail = [&](int64_t i) { return call.strings[string_ids_in(tails)[i]]; };
  size_t bytes = 0;
  for (int64_t i = 0; i < heads.size(); ++i)
    bytes += head(i).size() + tail(i).size() + 4 * sizeof(std::string);
  expect_room(2 * bytes);
  std::vector<int64_t> ids;
  for (int64_t i = 0; i < heads.size(); ++i) ids.push_back(call.strings.add(join(head(i), tail(i))));
  return {tensor_of_string_ids(ids, shape)};
}

Prepared prepare_full_match(const NodeView& node, StringTable&) {
  return std::make_shared<const Regex>(node.text("pattern"));
}

Data regex_full_match(HostCall& call) {
  Tensor result = Tensor::empty(DType::kBool, call.tensor(0).shape());
  std::ranges::transform(string_ids_in(call.tensor(0)), result.mutable_values<bool>().begin(),
                         [&](int64_t id) { return call.prepared<Regex>().matches_all_of(call.strings[id]); });
  return {result};
}

// ---- StringSplit

// Runs of white space separate the parts, and those at either end do not count.
void split_at_spaces(std::string_view text, int64_t splits, TokenRows& rows, StringTable& strings) {
  constexpr std::string_view kSpaces = " \t\n\v\f\r";
  text = text.substr(0, text.find_last_not_of(kSpaces) + 1);
  for (; !text.empty(); --splits) {
    text.remove_prefix(text.find_first_not_of(kSpaces));
    const std::string_view part = splits > 0 ? text.substr(0, text.find_first_of(kSpaces)) : text;
    rows.add(strings.add(part));
    text.remove_prefix(part.size());
  }
}

void split_at(std::string_view delimiter, std::string_view text, int64_t splits, TokenRows& rows,
              StringTable& strings) {
  if (text.empty()) return;
  for (size_t end = text.find(delimiter); splits > 0 && end != std::string_view::npos; --splits) {
    rows.add(strings.add(text.substr(0, end)));
    text.remove_prefix(end + delimiter.size());
    end = text.find(delimiter);
  }
  rows.add(strings.add(text));
}

Data string_split(HostCall& call) {
  const Tensor& x = call.tensor(0);
  const std::string delimiter = call.text("delimiter", "");
  const int64_t most = call.integer("maxsplit", -1);
  const int64_t splits = most < 0 ? INT64_MAX : most;
  TokenRows rows;
  for (const int64_t id : string_ids_in(x)) {
    if (delimiter.empty()) {
      split_at_spaces(call.strings[id], splits, rows, call.strings);
    } else {
      split_at(delimiter, call.strings[id], splits, rows, call.strings);
    }
    rows.end_row();
  }
  return {rows.padded(x.shape(), StringTable::kEmpty), Tensor::of(rows.lengths(), x.shape())};
}

// ---- StringNormalizer

// By Unicode's own tables, so no locale has to be installed.
class CaseChanger {
 public:
  explicit CaseChanger(std::string_view locale)
      : is_ascii_only_(locale == "C" || locale == "POSIX"),
        is_turkic_(locale.starts_with("tr") || locale.starts_with("az")) {}

  // `text` must be UTF-8.
  std::string change(std::string_view text, bool to_upper) const {
    std::string changed;
    changed.reserve(text.size());
    for (const char* next = text.begin(); next != text.end();) {
      const auto letter = static_cast<int32_t>(utf8::unchecked::next(next));
      utf8::unchecked::append(change_letter(letter, to_upper), std::back_inserter(changed));
    }
    return changed;
  }

 private:
  int32_t change_letter(int32_t letter, bool to_upper) const {
    // utf8proc would make it a capital sharp s, which neither Unicode nor the C library does.
    if (letter == U'\u00DF' || (is_ascii_only_ && letter > 127)) return letter;
    if (is_turkic_ && letter == (to_upper ? 'i' : 'I')) return to_upper ? U'\u0130' : U'\u0131';
    return to_upper ? utf8proc_toupper(letter) : utf8proc_tolower(letter);
  }

  bool is_ascii_only_;
  bool is_turkic_;
};

struct StringNormalizer {
  explicit StringNormalizer(const NodeView& node)
      : cases(node.text("locale", "")),
        action(node.choice("case_change_action", {"NONE", "LOWER", "UPPER"})),
        is_case_sensitive(node.flag("is_case_sensitive")) {
    for (const std::string& word : node.items<std::string>("stopwords")) {
      if (!is_utf8(word)) fail<ModelError>("the stop word ", quote(word), " is not UTF-8");
      stop_words.insert(as_compared(word));
    }
  }

  std::string as_compared(std::string_view word) const {
    return is_case_sensitive ? std::string(word) : cases.change(word, /*to_upper=*/false);
  }

  CaseChanger cases;
  std::string action;
  bool is_case_sensitive;
  std::unordered_set<std::string, TextHash> stop_words;
};

Data string_normalizer(HostCall& call) {
  const auto& normalizer = call.prepared<StringNormalizer>();
  Shape shape = call.tensor(0).shape();
  const std::span<const int64_t> ids = string_ids_in(call.tensor(0));
  const bool has_stop_words = !normalizer.stop_words.empty();
  if (has_stop_words && (shape.empty() || shape.back() != std::ssize(ids)))
    fail<ShapeError>("it drops stop words from one row, but got shape ", shape);
  std::vector<int64_t> kept;
  for (int64_t i = 0; i < std::ssize(ids); ++i) {
    const std::string_view text = utf8_element(ids, i, call.strings);
    if (has_stop_words && normalizer.stop_words.contains(normalizer.as_compared(text))) continue;
    const bool keeps_case = normalizer.action == "NONE";
    kept.push_back(
        keeps_case ? ids[i] : call.strings.add(normalizer.cases.change(text, normalizer.action == "UPPER")));
  }
  if (has_stop_words) {
    if (kept.empty()) kept.push_back(StringTable::kEmpty);
    shape.back() = std::ssize(kept);
  }
  return {tensor_of_string_ids(kept, shape)};
}

// ---- MurmurHash3

// Austin Appleby's function, in its form for 32 bits.
uint32_t murmur_hash(std::string_view bytes, uint32_t seed) {
  uint32_t hash = seed;
  for (size_t at = 0; at < bytes.size(); at += sizeof(uint32_t)) {
    uint32_t word = 0;
    const size_t taken = bytes.copy(reinterpret_cast<char*>(&word), sizeof(word), at);
    hash ^= std::rotl(word * 0xCC9E2D51U, 15) * 0x1B873593U;
    if (taken == sizeof(word)) hash = std::rotl(hash, 13) * 5 + 0xE6546B64U;
  }
  hash ^= static_cast<uint32_t>(bytes.size());
  hash = (hash ^ hash >> 16) * 0x85EBCA6BU;
  hash = (hash ^ hash >> 13) * 0xC2B2AE35U;
  return hash ^ hash >> 16;
}

Data murmur_hash3(HostCall& call) {
  const Tensor& x = call.tensor(0);
  const auto seed = static_cast<uint32_t>(call.integer("seed", 0));
  const size_t size = size_of(x.dtype());
  Tensor hashes = Tensor::empty(call.flag("positive", true) ? DType::kUInt32 : DType::kInt32, x.shape());
  for (int64_t i = 0; i < x.size(); ++i) {
    const std::string_view bytes =
        is_string(x.dtype()) ? call.strings[string_ids_in(x)[i]] : bytes_in(x).substr(i * size, size);
    poll_after(8 + std::ssize(bytes));
    static_cast<uint32_t*>(hashes.mutable_data())[i] = murmur_hash(bytes, seed);
  }
  return {hashes};
}

}  // namespace

std::span<const Lowering> string_lowerings() {
  static constexpr Lowering kTable[] = {
      {.op = "MurmurHash3",
       .since = 1,
       .code = murmur_hash3,
       .attributes = "positive:int seed:int",
       .domain = kMicrosoft},
      {.op = "RegexFullMatch",
       .since = 20,
       .code = regex_full_match,
       .attributes = "pattern:string",
       .prepare = prepare_full_match},
      {.op = "StringConcat", .since = 20, .code = string_concat, .inputs = {2, 2}},
      {.op = "StringNormalizer",
       .since = 10,
       .code = string_normalizer,
       .attributes = "case_change_action:string is_case_sensitive:int locale:string stopwords:strings",
       .prepare = prepare_as<StringNormalizer>},
      {.op = "StringSplit",
       .since = 20,
       .code = string_split,
       .attributes = "delimiter:string maxsplit:int",
       .outputs = 2},
  };
  return kTable;
}

}  // namespace hr::lower
