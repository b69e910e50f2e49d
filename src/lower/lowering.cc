#include "lower/lowering.h"

#include <algorithm>
#include <span>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

namespace hr::lower {

static std::vector<Lowering> collect_lowerings() {
  const std::span<const Lowering> tables[] = {
      // In operators/
      activation_lowerings(),
      arithmetic_lowerings(),
      attention_lowerings(),
      bit_lowerings(),
      constant_lowerings(),
      convolution_lowerings(),
      decoder_lowerings(),
      einsum_lowerings(),
      fused_attention_lowerings(),
      fused_lowerings(),
      group_query_attention_lowerings(),
      indexing_lowerings(),
      loss_lowerings(),
      normalisation_lowerings(),
      pool_lowerings(),
      product_lowerings(),
      random_lowerings(),
      recurrent_lowerings(),
      reduction_lowerings(),
      resize_lowerings(),
      rotary_lowerings(),
      sampling_lowerings(),
      scatter_lowerings(),
      shape_lowerings(),
      signal_lowerings(),
      // In quantisation/
      fixed_point_lowerings(),
      quantisation_lowerings(),
      quantised_product_lowerings(),
      // In tabular/
      encoder_lowerings(),
      linear_model_lowerings(),
      map_lowerings(),
      preprocessing_lowerings(),
      svm_lowerings(),
      tree_lowerings(),
      // In strings/
      ngram_lowerings(),
      string_lowerings(),
      tokenizer_lowerings(),
      // In host/
      control_lowerings(),
      rare_lowerings(),
      selection_lowerings(),
      sequence_lowerings(),
  };
  std::vector<Lowering> rows;
  for (const std::span<const Lowering> table : tables) rows.insert(rows.end(), table.begin(), table.end());
  std::ranges::sort(rows, {}, [](const Lowering& row) { return std::tuple(row.domain, row.op, row.since); });
  return rows;
}

std::span<const Lowering> all_lowerings() {
  // Never destroyed, because other threads may still read it while the process exits.
  static const auto& rows = *new std::vector(collect_lowerings());
  return rows;
}

std::span<const Lowering> lowerings_of(std::string_view domain, std::string_view op) {
  const auto name_of_row = [](const Lowering& row) { return std::pair(row.domain, row.op); };
  const auto found = std::ranges::equal_range(all_lowerings(), std::pair(domain, op), {}, name_of_row);
  return {found.begin(), found.end()};
}

const Lowering* find_lowering(std::string_view domain, std::string_view op, int64_t opset) {
  const Lowering* newest = nullptr;
  for (const Lowering& row : lowerings_of(domain, op)) {
    if (row.since <= opset) newest = &row;
  }
  return newest;
}

}  // namespace hr::lower
