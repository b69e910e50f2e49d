// Operators that look categories up. Strings are ids by now, so they stay inside a plan.
#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include "base/dtype_traits.h"
#include "base/element.h"
#include "base/fail.h"
#include "lower/common/literals.h"
#include "lower/host/host_call.h"
#include "lower/lowering.h"

namespace hr::lower {
namespace {

// Which of two equal keys counts. ONNX Runtime's operators differ in that.
enum class Repeats : uint8_t { kFirstWins, kLastWins };

// The places of the distinct keys, in the order that kFind needs.
template <class T>
std::vector<int64_t> order_of_keys(const Tensor& tensor, Repeats repeats) {
  const auto* keys = static_cast<const T*>(tensor.data());
  const auto is_before = [&](int64_t a, int64_t b) {
    return std::isnan(keys[b]) ? !std::isnan(keys[a]) : keys[a] < keys[b];
  };
  std::vector<int64_t> order = axis_range(0, tensor.size());
  if (repeats == Repeats::kLastWins) std::ranges::reverse(order);
  std::ranges::stable_sort(order, is_before);
  const auto repeated = std::ranges::unique(order, [&](int64_t a, int64_t b) { return !is_before(a, b); });
  order.erase(repeated.begin(), repeated.end());
  return order;
}

class KeyTable {
 public:
  // `fallback` is the one value for whatever is no key.
  KeyTable(const Tensor& keys, const Tensor& values, const Tensor& fallback, Repeats repeats) {
    if (keys.size() != values.size())
      fail<ModelError>("it has ", count_of(keys.size(), "key"), ", but ", count_of(values.size(), "value"));
    const DType number_type = is_float(keys.dtype()) ? DType::kFloat64 : DType::kInt64;
    const Tensor wide = is_string(keys.dtype()) ? keys : convert(keys, number_type);
    const std::vector<int64_t> order =
        (is_float(keys.dtype()) ? order_of_keys<double> : order_of_keys<int64_t>)(wide, repeats);
    keys_ = keyed_by_contents(take(wide, 0, order));
    values_ = keyed_by_contents(concat_tensors({take(values, 0, order), fallback.reshaped({1})}, 0));
  }

  Value look_up(Builder& b, Value x, bool must_find = false) const {
    const DType dtype = keys_.tensor.dtype();
    if (is_string(b.dtype(x)) != is_string(dtype))
      fail<ModelError>("its categories are ", is_string(dtype) ? "strings" : "numbers", ", but its input is ",
                       b.dtype(x));
    const Value places = b.emit(Op::kFind, {b.cast(x, dtype), b.constant(keys_)}, ir::Find{must_find});
    return b.gather(b.constant(values_), places, 0);
  }

 private:
  ir::Literal keys_;
  ir::Literal values_;
};

Tensor default_of_type(const NodeView& node, DType dtype, StringTable& strings) {
  if (const auto* given = node.find<Tensor>("default_tensor")) return strings.encode(*given);
  if (is_string(dtype)) return strings.encode(Tensor::scalar(node.text("default_string", "_Unused")));
  if (is_float(dtype)) return scalar_of(dtype, node.number("default_float", -0.0));
  return convert(Tensor::scalar(node.integer("default_int64", -1)), dtype);
}

Prepared prepare_label_encoder(const NodeView& node, StringTable& strings) {
  const Tensor keys = only_list(node, "keys", strings);
  const Tensor values = only_list(node, "values", strings);
  const Tensor fallback = default_of_type(node, values.dtype(), strings);
  return std::make_shared<const KeyTable>(keys, values, fallback, Repeats::kFirstWins);
}

Values lower_label_encoder(Builder& b, const NodeContext& node) {
  return {node.prepared<KeyTable>().look_up(b, node.input(0))};
}

// The type of the input says which way it maps.
struct TwoWayTable {
  TwoWayTable(const NodeView& node, StringTable& strings, const Tensor& names, const Tensor& numbers)
      : to_numbers(names, numbers, default_of_type(node, DType::kInt64, strings), Repeats::kLastWins),
        to_names(numbers, names, default_of_type(node, DType::kStringId, strings), Repeats::kLastWins) {}

  KeyTable to_numbers;
  KeyTable to_names;
};

Prepared prepare_listed_classes(const NodeView& node, StringTable& strings) {
  const Tensor names = only_list(node, "classes", strings);
  return std::make_shared<const TwoWayTable>(node, strings, names, Tensor::of(axis_range(0, names.size())));
}

Prepared prepare_category_mapper(const NodeView& node, StringTable& strings) {
  const auto* names = node.find<std::vector<std::string>>("cats_strings");
  if (names == nullptr) fail<ModelError>(R"(attribute "cats_strings" is required)");
  const Tensor ids = strings.encode(Tensor::of(*names));
  return std::make_shared<const TwoWayTable>(node, strings, ids, Tensor::of(node.integers("cats_int64s")));
}

Values lower_two_way_table(Builder& b, const NodeContext& node) {
  const auto& tables = node.prepared<TwoWayTable>();
  const Value x = node.input(0);
  return {(is_string(b.dtype(x)) ? tables.to_numbers : tables.to_names).look_up(b, x)};
}

struct OneHotColumns {
  explicit OneHotColumns(const Tensor& categories)
      : count(categories.size()),
        columns(categories, convert(Tensor::of(axis_range(0, count)), DType::kFloat32), Tensor::scalar(-1.0F),
                Repeats::kLastWins) {}

  int64_t count;
  /// As floats, which the fast kernels compare.
  KeyTable columns;
};

Prepared prepare_one_hot_encoder(const NodeView& node, StringTable& strings) {
  constexpr int64_t kMostExactFloats = 1 << 24;
  const Tensor categories = only_list(node, "cats", strings);
  if (categories.size() > kMostExactFloats) fail<ModelError>("it has more than 2^24 categories");
  return std::make_shared<const OneHotColumns>(categories);
}

Values lower_one_hot_encoder(Builder& b, const NodeContext& node) {
  const auto& [count, columns] = node.prepared<OneHotColumns>();
  Value x = node.input(0);
  // A cast would turn a NaN into the category 0.
  if (is_float(b.dtype(x))) x = b.select(b.equal(x, x), x, b.scalar_like(x, -INFINITY));
  const Value column = columns.look_up(b, x, /*must_find=*/!node.flag("zeros", true));
  const Value is_hot = b.equal(b.expand(column, b.rank(x)), b.iota(DType::kFloat32, count));
  return {b.cast(is_hot, DType::kFloat32)};
}

}  // namespace

std::span<const Lowering> encoder_lowerings() {
  static constexpr Lowering kTable[] = {
      {.op = "CategoryMapper",
       .since = 1,
       .code = lower_two_way_table,
       .attributes = "cats_int64s:ints cats_strings:strings default_int64:int default_string:string",
       .domain = kMlDomain,
       .prepare = prepare_category_mapper},
      {.op = "LabelEncoder",
       .since = 1,
       .code = lower_two_way_table,
       .attributes = "classes_strings:strings default_int64:int default_string:string",
       .domain = kMlDomain,
       .prepare = prepare_listed_classes},
      {.op = "LabelEncoder",
       .since = 2,
       .code = lower_label_encoder,
       .attributes = "default_float:float default_int64:int default_string:string default_tensor:tensor "
                     "keys_floats:floats keys_int64s:ints keys_strings:strings keys_tensor:tensor "
                     "values_floats:floats values_int64s:ints values_strings:strings values_tensor:tensor",
       .domain = kMlDomain,
       .prepare = prepare_label_encoder},
      {.op = "OneHotEncoder",
       .since = 1,
       .code = lower_one_hot_encoder,
       .attributes = "cats_int64s:ints cats_strings:strings zeros:int",
       .domain = kMlDomain,
       .prepare = prepare_one_hot_encoder},
  };
  return kTable;
}

}  // namespace hr::lower
