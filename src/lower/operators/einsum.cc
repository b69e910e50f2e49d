// Einsum, as transposes, sums and matrix products, from left to right.
#include <algorithm>
#include <cctype>
#include <map>

#include "base/fail.h"
#include "lower/common/shapes.h"
#include "lower/lowering.h"

namespace hr::lower {
namespace {

// A tensor with a label for each axis.
struct Term {
  Value value;
  std::string labels;
};

bool has(std::string_view labels, char label) { return labels.find(label) != std::string_view::npos; }

// An ellipsis of `count` axes gets the labels `count` down to 1, so that it lines up from the right.
std::string with_ellipsis(std::string labels, int64_t count) {
  const size_t dots = labels.find("...");
  if (dots != std::string::npos) labels.erase(dots, 3);
  if (!std::ranges::all_of(labels, [](unsigned char label) { return std::isalpha(label) != 0; }))
    fail<ModelError>("its equation has a term ", quote(labels), " that is not all letters");
  for (char label = 1; dots != std::string::npos && label <= count; ++label) labels.insert(dots, 1, label);
  return labels;
}

Value arranged(Builder& b, const Term& term, std::string_view labels) {
  Axes order;
  for (const char label : labels) order.push_back(static_cast<int64_t>(term.labels.find(label)));
  return b.transpose(term.value, order);
}

Term with_diagonals(Builder& b, Term term) {
  for (int64_t i = std::ssize(term.labels) - 1; i > 0; --i) {
    const auto first = static_cast<int64_t>(term.labels.find(term.labels[i]));
    if (first == i) continue;
    const int64_t size = b.shape(term.value)[i];
    if (b.shape(term.value)[first] != size)
      fail<ShapeError>("shape ", b.shape(term.value), " has no diagonal over axes ", first, " and ", i);
    const Value beside = b.move_axis(term.value, i, first + 1);
    const Shape flat = joined(joined(part_of(b.shape(beside), 0, first), {size * size}),
                              part_of(b.shape(beside), first + 2));
    term.value = b.slice(b.reshape(beside, flat), first, 0, size, size + 1);
    term.labels.erase(i, 1);
  }
  return term;
}

// Sums over the labels that are not `needed`.
Term keeping(Builder& b, const Term& term, std::string_view needed) {
  Term kept;
  Axes summed;
  Shape shape;
  for (int64_t i = 0; i < std::ssize(term.labels); ++i) {
    has(needed, term.labels[i]) ? (kept.labels += term.labels[i], shape.push_back(b.shape(term.value)[i]))
                                : summed.push_back(i);
  }
  return {b.reshape(b.reduce(ir::Reduction::kSum, term.value, summed), shape), kept.labels};
}

Term multiplied(Builder& b, Term left, Term right, const std::string& needed) {
  left = keeping(b, left, needed + right.labels), right = keeping(b, right, needed + left.labels);
  std::map<char, int64_t> sizes;
  for (const Term& term : {left, right}) {
    for (size_t i = 0; i < term.labels.size(); ++i) {
      int64_t& size = sizes.try_emplace(term.labels[i], 1).first->second;
      size = broadcast_shapes({size}, {b.shape(term.value)[i]})[0];
    }
  }
  std::string batch, rows, depth, columns;
  for (const char label : left.labels)
    (!has(right.labels, label) ? rows : has(needed, label) ? batch : depth) += label;
  std::ranges::copy_if(right.labels, std::back_inserter(columns),
                       [&](char label) { return !has(left.labels, label); });
  const auto shape_of = [&](std::string_view labels) {
    Shape shape;
    for (const char label : labels) shape.push_back(sizes[label]);
    return shape;
  };
  const auto matrices = [&](const Term& term, const std::string& down, const std::string& across) {
    const Value whole =
        b.broadcast(arranged(b, term, batch + down + across), shape_of(batch + down + across));
    return b.reshape(whole, {product(shape_of(batch)), product(shape_of(down)), product(shape_of(across))});
  };
  const Value x = matrices(left, rows, depth), y = matrices(right, depth, columns);
  return {b.reshape(depth.empty() ? b.mul(x, y) : b.cast(b.matmul(x, y), b.dtype(x)),
                    shape_of(batch + rows + columns)),
          batch + rows + columns};
}

std::string labels_of(std::span<const Term> terms) {
  std::string all;
  for (const Term& term : terms) all += term.labels;
  return all;
}

// Without an arrow: the ellipsis, and then the labels that occur once, sorted.
std::string result_labels(const std::string& all, std::optional<std::string> given) {
  const char spread = static_cast<char>(std::ranges::count_if(
      axis_range(1, kMaxRank + 1), [&](int64_t label) { return has(all, static_cast<char>(label)); }));
  if (!given) {
    given = "...";
    for (char label = 'A'; label <= 'z'; ++label)
      given->append(std::ranges::count(all, label) == 1 ? 1 : 0, label);
  }
  std::string result = with_ellipsis(*given, spread);
  for (const char label : result) {
    if (!has(all, label) || std::ranges::count(result, label) > 1)
      fail<ModelError>("the result ", quote(*given), " repeats a label, or has one that no input has");
  }
  return result;
}

Values lower_einsum(Builder& b, const NodeContext& node) {
  const auto* given = node.find<std::string>("equation");
  std::string equation = given != nullptr ? *given : "";
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  std::string rest = equation.substr(0, arrow) + ",";
  if (std::ranges::count(rest, ',') != std::ssize(node.inputs()))
    fail<ModelError>("equation ", quote(equation), " is not for ", count_of(node.inputs().size(), "input"));
  std::vector<Term> terms;
  for (; !rest.empty(); rest.erase(0, rest.find(',') + 1)) {
    const Value x = node.input(terms.size());
    const std::string written = rest.substr(0, rest.find(','));
    terms.push_back({x, with_ellipsis(written, b.rank(x) + 3 - std::ssize(written))});
    if (std::ssize(terms.back().labels) != b.rank(x))
      fail<ShapeError>("term ", quote(written), " does not fit shape ", b.shape(x));
  }
  const std::string result =
      result_labels(labels_of(terms),
                    arrow == std::string::npos ? std::nullopt : std::optional(equation.substr(arrow + 2)));
  Term total = with_diagonals(b, terms[0]);
  for (size_t i = 1; i < terms.size(); ++i)
    total = multiplied(b, total, with_diagonals(b, terms[i]),
                       result + labels_of(std::span(terms).subspan(i + 1)));
  return {arranged(b, keeping(b, total, result), result)};
}

}  // namespace

std::span<const Lowering> einsum_lowerings() {
  static constexpr Lowering kTable[] = {
      {.op = "Einsum",
       .since = 12,
       .code = lower_einsum,
       .inputs = {1, kMany},
       .attributes = "equation:string"},
  };
  return kTable;
}

}  // namespace hr::lower
