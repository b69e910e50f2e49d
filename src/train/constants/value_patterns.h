// Patterns that a formula leaves in a tensor's values, and that neither an initialiser nor training does.
#pragma once

#include <optional>

#include "headrace/tensor.h"

namespace hr::train {

/// The number of axes that have more than one element.
int64_t squeezed_rank(const Tensor& tensor);

/// The value that all elements have, if they have one.
std::optional<double> common_value(const Tensor& tensor);
/// The other value, if the elements are zeros and one other value.
std::optional<double> value_beside_zeros(const Tensor& tensor);
bool is_all_positive(const Tensor& tensor);
bool is_all_negative(const Tensor& tensor);

/// Whether it is the irrational root of a whole number, or one over that.
bool is_root_of_a_size(double value);
/// Whether it is one over the root of a size that an attention's head may have.
bool is_attention_scale(double factor);
/// Whether it is a vector of powers of 2^(-8 / n), with n its size rounded up to a power of two.
bool are_alibi_slopes(const Tensor& tensor);
/// Whether it holds square matrices whose rows fall geometrically, or drop to 0, away from the diagonal.
bool is_decay_mask(const Tensor& tensor);
/// Whether one holds the sines and the other the cosines of the same angles.
bool are_sines_and_cosines(const Tensor& first, const Tensor& second);
/// Whether it is a vector of positive numbers that fall or rise throughout, as frequencies do.
bool is_monotonic(const Tensor& tensor);
/// Whether each row is straight, apart from one corner, as a penalty on distance is.
bool has_straight_rows(const Tensor& tensor);
/// Whether it holds many whole or half numbers that are not all the same, as coordinates do.
bool is_grid(const Tensor& tensor);
/// Whether it holds sines, cosines or both, of positions times frequencies.
bool is_sinusoid_table(const Tensor& tensor);

}  // namespace hr::train
