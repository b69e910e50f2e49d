#include "passes/attention/regions.h"

#include <algorithm>
#include <cstdlib>
#include <utility>
#include <vector>

namespace hr::ir {
namespace {

// The last two axes of every value here stand for the queries and the keys.

Shape with_two_axes(const Shape& shape) { return with_rank(shape, std::max<size_t>(shape.size(), 2)); }
int64_t query_count(const Shape& shape) { return with_two_axes(shape).end()[-2]; }
int64_t key_count(const Shape& shape) { return with_two_axes(shape).back(); }

Shape with_last_axes_of(const Shape& shape, const Shape& other) {
  Shape result = with_two_axes(shape);
  result.end()[-2] = query_count(other);
  result.back() = key_count(other);
  return result;
}

bool reshapes_only_batch_axes(const Builder& b, const Node& node) {
  if (node.op != Op::kReshape) return false;
  const Shape& from = b.shape(node.inputs[0]);
  return with_last_axes_of(from, node.type.shape) == with_two_axes(from);
}

// Gives the batch axes of `x` the change that `reshape` makes to those of its operand.
Value reshape_batch_axes(Builder& b, const Node& reshape, Value x) {
  const Shape& shape = b.shape(x);
  const Value whole = b.broadcast(x, with_last_axes_of(b.shape(reshape.inputs[0]), shape));
  return b.reshape(whole, with_last_axes_of(reshape.type.shape, shape));
}

bool only_drops_last_keys(const Builder& b, const Node& node) {
  if (node.op != Op::kSlice) return false;
  const auto& region = node.get<Region>();
  Region kept = whole(b.shape(node.inputs[0]));
  kept.sizes.back() = region.sizes.back();
  return region.starts == kept.starts && region.steps == kept.steps && region.sizes == kept.sizes;
}

// slope * key + start, where `start` is int64 and the same for all keys.
struct KeyLine {
  int64_t slope;
  Value start;
};

class RegionFinder {
 public:
  explicit RegionFinder(Builder& b) : b_(b) {}

  // `x` with a row for each region that kMaxBorders would make. No value if it cannot be had.
  Value tabulate(Value x) {
    if (query_count(b_.shape(x)) == 1) return x;
    if (!may_visit()) return {};
    const Node& node = b_.node(x);
    if (node.op == Op::kBroadcast) return tabulate(node.inputs[0]);
    // A condition on the query alone is a border before all keys, or after them.
    if (node.type.dtype == DType::kBool && key_count(node.type.shape) == 1)
      return tabulate_border(node, b_.select(x, b_.integer(kMaxElements), b_.integer(0)),
                             /*holds_before=*/true);
    if (reshapes_only_batch_axes(b_, node)) return tabulate_reshape(node);
    if (only_drops_last_keys(b_, node)) {
      const Value table = tabulate(node.inputs[0]);
      if (!table || key_count(b_.shape(table)) == 1) return table;
      return b_.slice(table, b_.rank(table) - 1, 0, node.type.shape.back());
    }
    if (const Value table = tabulate_comparison(node)) return table;
    if (!is_elementwise(node.op)) return {};
    Values tables;
    for (const Value input : node.inputs) {
      tables.push_back(tabulate(input));
      if (!tables.back()) return {};
    }
    return b_.emit(node.op, std::move(tables), node.attrs);
  }

  int64_t border_count() const { return std::ssize(borders_); }

  Value borders() const {
    Shape shape = {1, 1};
    for (const Border& border : borders_) shape = broadcast_shapes(shape, b_.shape(border.place));
    Values columns;
    for (const Border& border : borders_) columns.push_back(b_.broadcast(border.place, shape));
    return b_.concat(columns, std::ssize(shape) - 1);
  }

 private:
  struct Border {
    const Node* condition;
    // The reshapes between the condition and the scores.
    std::vector<const Node*> reshapes;
    Value place;
  };

  // The search is cut short in a large expression.
  bool may_visit() {
    --visits_left_;
    return visits_left_ >= 0;
  }

  Value tabulate_reshape(const Node& reshape) {
    reshapes_.push_back(&reshape);
    const Value table = tabulate(reshape.inputs[0]);
    reshapes_.pop_back();
    return table ? reshape_batch_axes(b_, reshape, table) : table;
  }

  std::optional<KeyLine> line_of(Value x) {
    const Node& node = b_.node(x);
    const bool is_position = node.type.dtype == DType::kInt64 || node.type.dtype == DType::kInt32;
    if (!is_position || !may_visit()) return std::nullopt;
    if (key_count(node.type.shape) == 1) return KeyLine{0, b_.cast(x, DType::kInt64)};
    if (node.op == Op::kIota && node.type.rank() == 1) return KeyLine{1, b_.integer(0)};
    const bool keeps_values = node.op == Op::kCast || node.op == Op::kBroadcast ||
                              (node.op == Op::kMul && b_.number(node.inputs[1]) == 1);
    if (keeps_values) return line_of(node.inputs[0]);
    if (reshapes_only_batch_axes(b_, node)) {
      std::optional<KeyLine> line = line_of(node.inputs[0]);
      if (line) line->start = reshape_batch_axes(b_, node, line->start);
      return line;
    }
    if (node.op != Op::kAdd && node.op != Op::kSub) return std::nullopt;
    const std::optional<KeyLine> left = line_of(node.inputs[0]);
    const std::optional<KeyLine> right = line_of(node.inputs[1]);
    if (!left || !right) return std::nullopt;
    const int64_t slope = node.op == Op::kAdd ? left->slope + right->slope : left->slope - right->slope;
    return KeyLine{slope, b_.binary(node.op, left->start, right->start)};
  }

  // A bound that stands for "none" may be the largest integer, and the difference must not overflow.
  Value distance(Value from, Value to) const {
    constexpr int64_t kFar = int64_t{1} << 61;
    const auto limited = [&](Value x) { return b_.max(b_.min(x, b_.integer(kFar)), b_.integer(-kFar)); };
    return b_.sub(limited(to), limited(from));
  }

  Value tabulate_comparison(const Node& node) {
    if (node.op != Op::kLess && node.op != Op::kLessEqual) return {};
    const std::optional<KeyLine> left = line_of(node.inputs[0]);
    const std::optional<KeyLine> right = line_of(node.inputs[1]);
    if (!left || !right || std::abs(left->slope - right->slope) != 1) return {};
    const bool holds_before = left->slope > right->slope;
    // The key at which the two sides are equal.
    Value place = holds_before ? distance(left->start, right->start) : distance(right->start, left->start);
    if (holds_before == (node.op == Op::kLessEqual)) place = b_.add(place, 1);
    return tabulate_border(node, place, holds_before);
  }

  Value tabulate_border(const Node& condition, Value place, bool holds_before) {
    const int64_t number = add_border(condition, place);
    if (number >= Attention::kMaxBorders) return {};
    Tensor table = Tensor::empty(DType::kBool, {int64_t{1} << Attention::kMaxBorders, 1});
    for (int64_t region = 0; region < table.size(); ++region) {
      const bool is_before = (region >> number) % 2 == 1;
      static_cast<bool*>(table.mutable_data())[region] = is_before == holds_before;
    }
    return b_.constant(std::move(table));
  }

  // Gives its number.
  int64_t add_border(const Node& condition, Value place) {
    for (int64_t i = 0; i < border_count(); ++i) {
      if (borders_[i].condition == &condition && borders_[i].reshapes == reshapes_) return i;
    }
    for (size_t i = reshapes_.size(); i > 0; --i) place = reshape_batch_axes(b_, *reshapes_[i - 1], place);
    borders_.push_back({&condition, reshapes_, place});
    return border_count() - 1;
  }

  Builder& b_;
  std::vector<Border> borders_;
  std::vector<const Node*> reshapes_;
  int visits_left_ = 400;
};

}  // namespace

std::optional<Values> by_regions(Builder& b, const Values& bias_and_mask) {
  RegionFinder finder(b);
  Values tables;
  for (const Value x : bias_and_mask) {
    tables.push_back(finder.tabulate(x));
    if (!tables.back()) return std::nullopt;
  }
  if (finder.border_count() == 0 || finder.border_count() > Attention::kMaxBorders) return std::nullopt;
  for (Value& table : tables) {
    if (query_count(b.shape(table)) > 1)
      table = b.slice(table, b.rank(table) - 2, 0, int64_t{1} << finder.border_count());
  }
  tables.push_back(finder.borders());
  return tables;
}

}  // namespace hr::ir
