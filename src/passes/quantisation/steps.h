// The steps of `fuse_quantisation`, and what they share.
#pragma once

#include <cstdint>
#include <optional>

#include "ir/program.h"
#include "passes/rewrite.h"

namespace hr::ir::quantisation {

/// Quantised values of one byte each, and what they stand for. The zero point has their type.
struct Quantised {
  Value values;
  /// Each is a scalar, or a vector along `axis`.
  Value scale, zero_point;
  /// Nothing if both are scalars.
  std::optional<int64_t> axis = {};
};

/// The scale and the zero point of a whole tensor, where they are known when the model is compiled.
struct Parameters {
  double scale, zero_point;
  bool operator==(const Parameters&) const = default;
};

/// Nothing unless both are known scalars, and the scale is positive and far from overflow and underflow.
std::optional<Parameters> known_parameters(const Builder& b, Value scale, Value zero_point);
/// The same for a kQuantise or a kDequantise.
std::optional<Parameters> known_parameters(const Builder& b, const Node& node);

/// The operands of the kDequantise that makes `x`, if one does.
std::optional<Quantised> dequantised_from(Rewriter& b, Value x);
/// The same, but the floats may have been moved since. The moves are made again on the quantised values.
std::optional<Quantised> move_before_dequantising(Rewriter& b, Value x);

// These are rules for `rewrite`.

/// Makes int8 that is dequantised again uint8, which the fast kernels read.
Replacement prefer_unsigned(Rewriter& b, const Node& node);
/// Removes a kQuantise that only undoes a kDequantise, even if the data is moved, joined or pooled between.
/// A mean is taken before dequantising.
Replacement skip_dequantising(Rewriter& b, const Node& node);
/// Turns a float product of two dequantised factors into an integer product, whose sums are dequantised.
Replacement multiply_integers(Rewriter& b, const Node& node);
/// Moves what turns an integer product's sums into floats or bytes into its epilogue.
Replacement fuse_rescale(Rewriter& b, const Node& node);
/// Makes a kLookup of a kQuantise whose result depends on nothing but one byte at the same place.
Replacement tabulate(Rewriter& b, const Node& node);
/// Moves a kLookup into the epilogue of the product that makes its bytes. It comes after `fuse_rescale`.
Replacement fuse_table(Rewriter& b, const Node& node);

}  // namespace hr::ir::quantisation
