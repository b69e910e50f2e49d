#include "cpu/prepare_winograd.h"

#include <algorithm>

#include "base/shape.h"

namespace hr::cpu {
namespace {

// A tile of 1 stands for the direct method, since that takes (1 + 2)^2 products.
constexpr int64_t kDirectTile = 1;

// [batch, height, width] of the result. If it can change, all plans must still share one packing of the
// weights. So it is then guessed, by the habit of halving an image's side as its channels double.
Shape assumed_result_size(const ir::Node& node, const WinogradContext& context) {
  if (context.are_shapes_final || !context.are_weights_constant) return node.type.shape;
  // ResNet's images are 56 wide at 64 channels, and 7 wide at 512.
  const int64_t widest = std::max(context.channels, node.type.shape.back());
  const int64_t side = std::clamp<int64_t>(56 * 64 / widest, 7, 56);
  return {1, side, side};
}

// In multiply-adds.
double cost_with_tile(int64_t tile, const Shape& size, int64_t filters, const WinogradContext& context) {
  // Bringing in a weight costs like a few rows more, and like a dozen if there is little to hide it behind.
  constexpr double kWeightRows = 4;
  constexpr double kMinRows = 13;
  // For each point of each channel, in and out.
  constexpr double kTransformCost = 14;
  // Weights that change are packed at every run, and maybe transformed first.
  constexpr double kPackingRows = 24;
  constexpr double kTransformingRows = 64;

  const bool is_direct = tile == kDirectTile;
  double extra_rows = kWeightRows;
  if (!context.are_weights_constant) extra_rows += is_direct ? kPackingRows : kTransformingRows;
  const auto rows = static_cast<double>(size[0] * ceil_div(size[1], tile) * ceil_div(size[2], tile));
  const double products =
      static_cast<double>(context.channels * filters) * std::max(rows + extra_rows, kMinRows);
  const double transforms =
      is_direct ? 0 : kTransformCost * rows * static_cast<double>(context.channels + filters);
  return static_cast<double>((tile + 2) * (tile + 2)) * (products + transforms);
}

}  // namespace

int64_t choose_winograd_tile(const ir::Node& node, const WinogradContext& context) {
  const auto& conv = node.get<ir::Conv>();
  const ir::Window& window = conv.window;
  constexpr int64_t kMinChannels = 16;
  const bool is_plain_3x3 = window.taps == Shape{3, 3} && window.strides == Shape{1, 1} &&
                            window.dilations == Shape{1, 1} && conv.groups == 1;
  if (!is_plain_3x3 || context.channels < kMinChannels) return 0;

  const int64_t filters = node.type.shape.back();
  const Shape size = assumed_result_size(node, context);
  const auto cost = [&](int64_t tile) { return cost_with_tile(tile, size, filters, context); };
  // Weights that change take room in the arena, and tiles of 4 make them four times as large.
  constexpr int64_t kMaxChangingFilters = 128 << 10;
  const bool has_room_for_4 =
      context.are_weights_constant || context.channels * filters <= kMaxChangingFilters;
  const int64_t best = has_room_for_4 && cost(4) < cost(2) ? 4 : 2;
  // The model is rough, so the gain must be clear.
  return cost(best) < 0.85 * cost(kDirectTile) ? best : 0;
}

}  // namespace hr::cpu
