// Operators that take or give maps. They run on the host.
#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <string>
#include <utility>

#include "base/dtype_traits.h"
#include "base/element.h"
#include "base/fail.h"
#include "base/memory.h"
#include "lower/common/literals.h"
#include "lower/host/host_call.h"
#include "lower/lowering.h"
#include "lower/strings/casts.h"

namespace hr::lower {
namespace {

// For each distinct key in ascending order, the last place that has it.
template <class Key>
std::vector<int64_t> places_by_key(std::span<const Key> keys) {
  std::map<Key, int64_t> places;
  for (int64_t i = 0; i < std::ssize(keys); ++i) places[keys[i]] = i;
  std::vector<int64_t> order;
  for (const auto& [key, place] : places) order.push_back(place);
  return order;
}

// The keys are sorted, since programs rely on the order in which ONNX Runtime's dicts list them.
struct ZippedKeys {
  ZippedKeys(const NodeView& node, StringTable& strings) {
    const Tensor ids = only_list(node, "classlabels", strings);
    const Tensor labels = strings.decode(ids);
    classes = labels.size();
    columns = is_string(ids.dtype()) ? places_by_key(labels.values<std::string>())
                                     : places_by_key(labels.values<int64_t>());
    keys = strings.decode(take(ids, 0, columns)).read_only();
    is_in_order = columns == axis_range(0, classes);
  }

  int64_t classes;
  std::vector<int64_t> columns;
  Tensor keys;
  bool is_in_order;
};

Data zip_map(HostCall& call) {
  const auto& zipped = call.prepared<ZippedKeys>();
  const Tensor& x = call.tensor(0);
  if (x.dtype() != DType::kFloat32) fail<ModelError>("it needs float32, but got ", x.dtype());
  if (x.shape().empty() || x.shape().size() > 2 || x.shape().back() != zipped.classes)
    fail<ShapeError>("it has ", count_of(zipped.classes, "label"), ", but its input has shape ", x.shape());
  const Tensor rows = x.shape().size() == 2 ? x : x.reshaped({1, zipped.classes});
  return {Map{zipped.keys, zipped.is_in_order ? rows : take(rows, 1, zipped.columns)}};
}

struct DictVocabulary {
  DictVocabulary(const NodeView& node, StringTable& strings) {
    const std::span<const std::string> words = node.items<std::string>("string_vocabulary");
    const std::span<const int64_t> numbers = node.items<int64_t>("int64_vocabulary");
    if (words.empty() == numbers.empty())
      fail<ModelError>("it needs either string_vocabulary or int64_vocabulary");
    has_words = !words.empty();
    for (const std::string& word : words) columns.emplace(strings.add(word), std::ssize(columns));
    for (const int64_t number : numbers) columns.emplace(number, std::ssize(columns));
  }

  bool has_words;
  /// By a number, or by a word's id.
  std::multimap<int64_t, int64_t> columns;
};

Data dict_vectorizer(HostCall& call) {
  const auto& vocabulary = call.prepared<DictVocabulary>();
  const Map& map = call.map(0);
  if (is_string(map.keys.dtype()) != vocabulary.has_words)
    fail<ModelError>("its vocabulary does not have the type of the map's keys, which is ", map.keys.dtype());
  const Tensor keys = convert(call.strings.encode(map.keys), DType::kInt64);
  const Tensor values = call.strings.encode(map.values);
  Tensor row = Tensor::zeros(values.dtype(), {1, std::ssize(vocabulary.columns)});
  const size_t size = size_of(values.dtype());
  for (int64_t i = 0; i < keys.size(); ++i) {
    const auto [first, end] = vocabulary.columns.equal_range(keys.values<int64_t>()[i]);
    for (auto entry = first; entry != end; ++entry) {
      std::memcpy(static_cast<std::byte*>(row.mutable_data()) + entry->second * size,
                  static_cast<const std::byte*>(values.data()) + i * size, size);
    }
  }
  return {row};
}

DType type_of_cast_map(const NodeView& node) {
  const std::string_view to = node.choice("cast_to", {"TO_FLOAT", "TO_STRING", "TO_INT64"});
  if (to == "TO_STRING") return DType::kStringId;
  return to == "TO_FLOAT" ? DType::kFloat32 : DType::kInt64;
}

// Unlike Cast, it writes six decimals.
Tensor cast_map_values(const Tensor& values, DType to, StringTable& strings) {
  if (is_string(values.dtype()))
    return is_string(to) ? strings.encode(values) : parse_numbers(strings.encode(values), to, strings);
  if (!is_string(to)) return convert(values, to);
  std::vector<int64_t> ids;
  for (const double value : elements_of<double>(values))
    ids.push_back(strings.add(fmt::format("{:f}", value)));
  return tensor_of_string_ids(ids, values.shape());
}

Data cast_map(HostCall& call) {
  const Map& map = call.map(0);
  const DType to = type_of_cast_map(call);
  const std::vector<int64_t> keys = elements_of<int64_t>(map.keys);
  const Tensor values = cast_map_values(map.values, to, call.strings);
  if (call.choice("map_form", {"DENSE", "SPARSE"}) == "DENSE")
    return {take(values.reshaped({1, values.size()}), 1, places_by_key<int64_t>(keys))};

  // Each key is a column, and the others get a zero, which follows the values.
  const Tensor zero =
      is_string(to) ? call.strings.encode(Tensor::of<std::string>({"0"})) : Tensor::zeros(to, {1});
  const int64_t width = call.count("max_map", 1);
  expect_room(width * sizeof(int64_t));
  std::vector<int64_t> places(width, values.size());
  for (int64_t i = 0; i < std::ssize(keys); ++i) {
    if (keys[i] < 0)
      fail<InputError>("the map has the key ", keys[i], ", but its keys are columns, which count from 0");
    if (keys[i] < width) places[keys[i]] = i;
  }
  return {take(concat_tensors({values, zero}, 0), 0, places).reshaped({1, width})};
}

}  // namespace

std::span<const Lowering> map_lowerings() {
  static constexpr Lowering kTable[] = {
      {.op = "CastMap",
       .since = 1,
       .code = cast_map,
       .attributes = "cast_to:string map_form:string max_map:int",
       .domain = kMlDomain},
      {.op = "DictVectorizer",
       .since = 1,
       .code = dict_vectorizer,
       .attributes = "int64_vocabulary:ints string_vocabulary:strings",
       .domain = kMlDomain,
       .prepare = prepare_as<DictVocabulary>},
      {.op = "ZipMap",
       .since = 1,
       .code = zip_map,
       .attributes = "classlabels_int64s:ints classlabels_strings:strings",
       .domain = kMlDomain,
       .prepare = prepare_as<ZippedKeys>},
  };
  return kTable;
}

}  // namespace hr::lower
