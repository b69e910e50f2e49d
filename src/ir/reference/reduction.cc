// Operations that combine elements along axes.
#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "base/element.h"
#include "base/memory.h"
#include "ir/reference/forms.h"

namespace hr::ir::reference {
namespace {

// Reads the elements of an operand, and polls every so often.
template <class Wide>
auto polling_reader(const Operand& x) {
  return [load = loader<Wide>(x.type->dtype), data = x.data, reads = int64_t{0}](int64_t position) mutable {
    poll_at(reads);
    ++reads;
    return load(data, position);
  };
}

Op combining_op(Reduction::Kind kind) {
  switch (kind) {
    case Reduction::kSum:
    case Reduction::kMean: return Op::kAdd;
    case Reduction::kProduct: return Op::kMul;
    case Reduction::kMax: return Op::kMax;
    case Reduction::kMin: break;
  }
  return Op::kMin;
}

// What reducing nothing gives.
template <class Wide>
Wide identity_of(Reduction::Kind kind, DType dtype) {
  if (kind != Reduction::kMax && kind != Reduction::kMin) return kind == Reduction::kProduct ? 1 : 0;
  if (dtype == DType::kBool) return kind == Reduction::kMin ? 1 : 0;
  uint64_t stored = 0;
  storer<double>(dtype)(&stored, 0, kind == Reduction::kMax ? -INFINITY : INFINITY);
  return loader<Wide>(dtype)(&stored, 0);
}

template <class Wide>
void reduce(const Node& node, const Operand& x, void* out) {
  const auto& attrs = node.get<Reduction>();
  const Op combine = combining_op(attrs.kind);
  const Load<Wide> read = loader<Wide>(x.type->dtype);
  Index sizes = {};
  for (size_t i = 0; i < attrs.axes.size(); ++i) sizes[i] = x.type->shape[attrs.axes[i]];
  const std::span<const int64_t> reduced(sizes.data(), attrs.axes.size());
  for_each_index(node.type.shape, [&](Index index, int64_t position) {
    auto result = identity_of<Wide>(attrs.kind, node.type.dtype);
    for_each_index(reduced, [&](const Index& inner, int64_t) {
      for (size_t i = 0; i < reduced.size(); ++i) index[attrs.axes[i]] = inner[i];
      result = apply(combine, result, read(x.data, position_in(x.type->shape, index)));
    });
    if (attrs.kind == Reduction::kMean) result = apply(Op::kDiv, result, static_cast<Wide>(product(reduced)));
    storer<Wide>(node.type.dtype)(out, position, result);
  });
}

// Calls `visit(line, first position, step)` for each line of elements along `axis`.
template <class Visit>
void for_each_line(const Shape& shape, int64_t axis, Visit visit) {
  const int64_t inner = product(shape, axis + 1, std::ssize(shape));
  const int64_t lines = product(shape, 0, axis) * inner;
  for (int64_t line = 0; line < lines; ++line) {
    poll_after(shape[axis]);
    visit(line, line / inner * shape[axis] * inner + line % inner, inner);
  }
}

template <class Wide>
void arg_max(const ArgMax& search, const Operand& x, int64_t* out) {
  auto read = polling_reader<Wide>(x);
  for_each_line(x.type->shape, search.axis, [&](int64_t line, int64_t first, int64_t step) {
    int64_t best = 0;
    for (int64_t i = 1; i < x.type->shape[search.axis]; ++i) {
      const Wide value = read(first + i * step);
      const Wide best_value = read(first + best * step);
      const bool is_better = search.smallest ? value < best_value : value > best_value;
      const bool is_first_nan = std::isnan(value) && !std::isnan(best_value);
      if (is_better || is_first_nan || (search.last_of_equals && value == best_value)) best = i;
    }
    out[line] = best;
  });
}

template <class Wide>
void top_k(const TopK& ranking, const Operand& x, int64_t* out) {
  auto read = polling_reader<Wide>(x);
  using Entry = std::pair<Wide, int64_t>;
  const auto is_less = [](Wide a, Wide b) { return a < b || (std::isnan(b) && !std::isnan(a)); };
  int64_t comparisons = 0;
  const auto is_better = [&](const Entry& a, const Entry& b) {
    poll_at(comparisons);
    ++comparisons;
    if (is_less(a.first, b.first)) return ranking.smallest;
    return is_less(b.first, a.first) ? !ranking.smallest : a.second < b.second;
  };
  expect_room(x.type->shape[ranking.axis] * sizeof(Entry));
  std::vector<Entry> entries(x.type->shape[ranking.axis]);
  for_each_line(x.type->shape, ranking.axis, [&](int64_t line, int64_t first, int64_t step) {
    for (int64_t i = 0; i < std::ssize(entries); ++i) entries[i] = {read(first + i * step), i};
    std::partial_sort(entries.begin(), entries.begin() + ranking.count, entries.end(), is_better);
    for (int64_t i = 0; i < ranking.count; ++i)
      out[(line / step * ranking.count + i) * step + line % step] = entries[i].second;
  });
}

double log_sum_exp(double a, double b) {
  const double top = apply(Op::kMax, a, b);
  return std::isfinite(top) ? top + std::log1p(std::exp(-std::abs(a - b))) : top;
}

template <class Wide>
void cumulate(const Cumulative& attrs, const Operand& x, void* out) {
  auto read = polling_reader<Wide>(x);
  const Store<Wide> write = storer<Wide>(x.type->dtype);
  const auto combine = [&](Wide a, Wide b) {
    if (attrs.kind == Cumulative::kLogSumExp) return static_cast<Wide>(log_sum_exp(a, b));
    return apply(attrs.kind == Cumulative::kSum ? Op::kAdd : Op::kMul, a, b);
  };
  for_each_line(x.type->shape, attrs.axis, [&](int64_t, int64_t first, int64_t step) {
    Wide total = 0;
    for (int64_t i = 0; i < x.type->shape[attrs.axis]; ++i) {
      const Wide value = read(first + i * step);
      total = i == 0 ? value : combine(total, value);
      write(out, first + i * step, total);
    }
  });
}

void softmax(const Node& node, Operands in, void* out) {
  const auto& attrs = node.get<Softmax>();
  const Operand& x = in[0];
  auto read = polling_reader<double>(x);
  const Store<double> write = storer<double>(x.type->dtype);
  for_each_line(x.type->shape, x.type->rank() - 1, [&](int64_t, int64_t first, int64_t) {
    const int64_t end = first + x.type->shape.back();
    int64_t best = first;
    for (int64_t i = first; i < end; ++i) {
      if (read(i) > read(best)) best = i;
    }
    const double top = read(best);
    // The sum less 1, so that a logarithm near 0 keeps its digits.
    double rest = 0;
    for (int64_t i = first; i < end; ++i) rest += std::exp(read(i) - top) - (i == best ? 1 : 0);
    for (int64_t i = first; i < end; ++i) {
      const double shifted = read(i) - top;
      write(out, i, attrs.log ? shifted - std::log1p(rest) : std::exp(shifted) / (1 + rest));
    }
  });
}

void layer_norm(const Node& node, Operands in, void* out) {
  const auto& attrs = node.get<Norm>();
  const Type& type = *in[0].type;
  auto read = polling_reader<double>(in[0]);
  const Load<double> load = loader<double>(type.dtype);
  const Store<double> write = storer<double>(type.dtype);
  const int64_t count = type.shape.back();
  for_each_line(type.shape, type.rank() - 1, [&](int64_t, int64_t first, int64_t) {
    double sum = 0;
    for (int64_t i = 0; i < count; ++i) sum += read(first + i);
    const double mean = attrs.centres ? sum / static_cast<double>(count) : 0;
    double squares = 0;
    for (int64_t i = 0; i < count; ++i) squares += std::pow(read(first + i) - mean, 2);
    const double deviation = std::sqrt(squares / static_cast<double>(count) + attrs.epsilon);
    for (int64_t i = 0; i < count; ++i) {
      write(out, first + i, (read(first + i) - mean) / deviation * load(in[1].data, i) + load(in[2].data, i));
    }
  });
}

// The operations that serve every type.
void combine_in_wide_type(const Node& node, Operands in, void* out) {
  const DType dtype = node.op == Op::kReduce ? node.type.dtype : in[0].type->dtype;
  with_wide_type(dtype, [&]<class Wide>(Wide) {
    if (node.op == Op::kReduce) reduce<Wide>(node, in[0], out);
    if (node.op == Op::kArgMax) arg_max<Wide>(node.get<ArgMax>(), in[0], static_cast<int64_t*>(out));
    if (node.op == Op::kTopK) top_k<Wide>(node.get<TopK>(), in[0], static_cast<int64_t*>(out));
    if (node.op == Op::kCumulate) cumulate<Wide>(node.get<Cumulative>(), in[0], out);
  });
}

}  // namespace

Form reduction_form(Op op) {
  switch (op) {
    case Op::kReduce:
    case Op::kArgMax:
    case Op::kTopK:
    case Op::kCumulate: return combine_in_wide_type;
    case Op::kSoftmax: return softmax;
    case Op::kLayerNorm: return layer_norm;
    default: return nullptr;
  }
}

}  // namespace hr::ir::reference
