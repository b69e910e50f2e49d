// Einsum, as transposes, sums and matrix products, from left to right.
#include <algorithm>
#include <cctype>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/fail.h"
#include "base/shape.h"
#include "lower/common/shapes.h"
#include "lower/lowering.h"

namespace hr::lower {
namespace {

// A tensor with a label for each axis.
struct Term {
  Value value;
  std::string labels;
};

constexpr std::string_view kEllipsis = "...";

bool has_label(std::string_view labels, char label) { return labels.find(label) != std::string_view::npos; }

std::string labels_of(std::span<const Term> terms) {
  std::string all;
  for (const Term& term : terms) all += term.labels;
  return all;
}

// Gives the `count` axes of the ellipsis, if there is one, labels that no letter has: the characters with
// codes `count` down to 1. So the ellipses of all terms line up from the right.
std::string expand_ellipsis(std::string labels, int64_t count) {
  const size_t dots = labels.find(kEllipsis);
  if (dots != std::string::npos) labels.erase(dots, kEllipsis.size());
  if (!std::ranges::all_of(labels, [](unsigned char label) { return std::isalpha(label) != 0; }))
    fail<ModelError>("its equation has a term ", quote(labels), " that is not all letters");
  if (dots == std::string::npos) return labels;
  for (int64_t code = 1; code <= count; ++code) labels.insert(dots, 1, static_cast<char>(code));
  return labels;
}

// `written` is the equation up to its arrow.
std::vector<Term> parse_terms(const Builder& b, const NodeContext& node, std::string_view written) {
  std::vector<Term> terms;
  for (size_t i = 0; i < node.inputs().size(); ++i) {
    const std::string text(written.substr(0, written.find(',')));
    written.remove_prefix(std::min(text.size() + 1, written.size()));
    const Value x = node.input(i);
    const int64_t letters = std::ssize(text) - std::ssize(kEllipsis);
    terms.push_back({x, expand_ellipsis(text, b.rank(x) - letters)});
    if (std::ssize(terms.back().labels) != b.rank(x))
      fail<ShapeError>("term ", quote(text), " does not fit shape ", b.shape(x));
  }
  return terms;
}

// An equation without an arrow gives the ellipsis, and then the labels that occur once, sorted.
std::string implicit_result(const std::string& input_labels) {
  std::string result(kEllipsis);
  for (char label = 'A'; label <= 'z'; ++label) {
    if (std::ranges::count(input_labels, label) == 1) result += label;
  }
  return result;
}

std::string parse_result(const std::string& written, const std::string& input_labels) {
  int64_t ellipsis_rank = 0;
  while (has_label(input_labels, static_cast<char>(ellipsis_rank + 1))) ++ellipsis_rank;
  std::string result = expand_ellipsis(written, ellipsis_rank);
  for (const char label : result) {
    if (!has_label(input_labels, label) || std::ranges::count(result, label) > 1)
      fail<ModelError>("the result ", quote(written), " repeats a label, or has one that no input has");
  }
  return result;
}

Value transpose_to(Builder& b, const Term& term, std::string_view labels) {
  Axes order;
  for (const char label : labels) order.push_back(static_cast<int64_t>(term.labels.find(label)));
  return b.transpose(term.value, order);
}

// Replaces axes that share a label by their diagonal.
Term take_diagonals(Builder& b, Term term) {
  for (int64_t i = std::ssize(term.labels) - 1; i > 0; --i) {
    const auto first = static_cast<int64_t>(term.labels.find(term.labels[i]));
    if (first == i) continue;
    const int64_t size = b.shape(term.value)[i];
    if (b.shape(term.value)[first] != size)
      fail<ShapeError>("shape ", b.shape(term.value), " has no diagonal over axes ", first, " and ", i);
    const Value adjacent = b.move_axis(term.value, i, first + 1);
    const Shape& shape = b.shape(adjacent);
    const Shape flat = joined({part_of(shape, 0, first), {size * size}, part_of(shape, first + 2)});
    term.value = b.slice(b.reshape(adjacent, flat), first, 0, size, /*step=*/size + 1);
    term.labels.erase(i, 1);
  }
  return term;
}

Term sum_all_but(Builder& b, const Term& term, std::string_view needed) {
  Axes summed;
  std::string kept_labels;
  Shape kept_shape;
  for (int64_t i = 0; i < std::ssize(term.labels); ++i) {
    if (has_label(needed, term.labels[i])) {
      kept_labels += term.labels[i];
      kept_shape.push_back(b.shape(term.value)[i]);
    } else {
      summed.push_back(i);
    }
  }
  return {b.reshape(b.reduce(ir::Reduction::kSum, term.value, summed), kept_shape), kept_labels};
}

// The labels of two terms, by the part that they play in a batched matrix product.
struct ProductLabels {
  std::string batch, rows, depth, columns;
};

ProductLabels classify_labels(std::string_view left, std::string_view right, std::string_view needed) {
  ProductLabels labels;
  for (const char label : left) {
    if (!has_label(right, label)) {
      labels.rows += label;
    } else if (has_label(needed, label)) {
      labels.batch += label;
    } else {
      labels.depth += label;
    }
  }
  for (const char label : right) {
    if (!has_label(left, label)) labels.columns += label;
  }
  return labels;
}

// The product of two terms, summed over the labels that are not `needed`.
Term contract(Builder& b, Term left, Term right, const std::string& needed) {
  left = sum_all_but(b, left, needed + right.labels);
  right = sum_all_but(b, right, needed + left.labels);
  std::map<char, int64_t> sizes;
  for (const Term& term : {left, right}) {
    for (size_t i = 0; i < term.labels.size(); ++i) {
      int64_t& size = sizes.try_emplace(term.labels[i], 1).first->second;
      size = broadcast_shapes({size}, {b.shape(term.value)[i]})[0];
    }
  }
  const auto shape_of = [&](std::string_view labels) {
    Shape shape;
    for (const char label : labels) shape.push_back(sizes[label]);
    return shape;
  };

  const ProductLabels labels = classify_labels(left.labels, right.labels, needed);
  const auto as_matrices = [&](const Term& term, const std::string& down, const std::string& across) {
    const std::string order = labels.batch + down + across;
    const Value full = b.broadcast(transpose_to(b, term, order), shape_of(order));
    return b.reshape(full,
                     {product(shape_of(labels.batch)), product(shape_of(down)), product(shape_of(across))});
  };
  const Value x = as_matrices(left, labels.rows, labels.depth);
  const Value y = as_matrices(right, labels.depth, labels.columns);
  const Value products = labels.depth.empty() ? b.mul(x, y) : b.cast(b.matmul(x, y), b.dtype(x));
  const std::string result = labels.batch + labels.rows + labels.columns;
  return {b.reshape(products, shape_of(result)), result};
}

Values lower_einsum(Builder& b, const NodeContext& node) {
  const auto* given = node.find<std::string>("equation");
  std::string equation = given != nullptr ? *given : "";
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  const std::string left_side = equation.substr(0, arrow);
  if (std::ranges::count(left_side, ',') + 1 != std::ssize(node.inputs()))
    fail<ModelError>("equation ", quote(equation), " is not for ", count_of(node.inputs().size(), "input"));
  const std::vector<Term> terms = parse_terms(b, node, left_side);
  const std::string input_labels = labels_of(terms);
  const std::string right_side =
      arrow == std::string::npos ? implicit_result(input_labels) : equation.substr(arrow + 2);
  const std::string result = parse_result(right_side, input_labels);

  Term total = take_diagonals(b, terms[0]);
  for (size_t i = 1; i < terms.size(); ++i) {
    const std::string needed = result + labels_of(std::span(terms).subspan(i + 1));
    total = contract(b, total, take_diagonals(b, terms[i]), needed);
  }
  return {transpose_to(b, sum_all_but(b, total, result), result)};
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
