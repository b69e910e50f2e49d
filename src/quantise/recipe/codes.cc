#include "quantise/recipe/codes.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/thread_pool.h"
#include "quantise/recipe/rounding.h"

namespace hr::quantise {
namespace {

constexpr int64_t kSmallestBlock = 32;

// 8 bits lose little in wide blocks, and their scales then take less room.
int64_t block_size_for(int64_t depth, int64_t bits) {
  for (const int64_t size : {128, 64}) {
    if (bits == 8 && depth % size == 0) return size;
  }
  return kSmallestBlock;
}

class Encoder {
 public:
  Encoder(const Layer& layer, Form form, Mode mode, const Activation* input, const Feedback* feedback)
      : layer_(layer),
        layout_(layer.layout),
        form_(form),
        mode_(mode),
        input_(input),
        feedback_(feedback),
        weights_(layer.weights.read()) {
    codes_.bits = form == Form::kInt4Weights ? 4 : 8;
    if (mode == Mode::kWeights && has_blocks(layer)) {
      codes_.block_size = block_size_for(layout_.depth, codes_.bits);
      const int64_t blocks = ceil_div(layout_.depth, codes_.block_size);
      codes_.values =
          Tensor::zeros(DType::kUInt8, {layout_.outputs, blocks, codes_.block_size * codes_.bits / 8});
      codes_.scales = Tensor::empty(DType::kFloat32, {layout_.outputs, blocks});
      if (codes_.bits == 4)
        codes_.zero_points = Tensor::zeros(DType::kUInt8, {layout_.outputs, ceil_div(blocks, 2)});
    } else {
      const bool is_matrix = layer.kind == LayerKind::kMatrix;
      codes_.values =
          Tensor::empty(DType::kInt8, is_matrix ? Shape{layout_.depth, layout_.outputs} : weights_.shape());
      codes_.scales = Tensor::empty(DType::kFloat32, {layout_.outputs});
    }
    if (form == Form::kInt8 && input != nullptr && input->moments) codes_.bias_terms.resize(layout_.outputs);
  }

  Codes run() {
    const int64_t strips = ceil_div(layout_.outputs, kLanes);
    std::vector<Energies> energies(strips);
    ThreadPool& pool = ThreadPool::shared();
    pool.for_each_until_interrupted(strips, pool.size(), [&](int64_t strip, int /*thread*/) {
      energies[strip] = encode_strip(strip * kLanes);
    });
    Energies total;
    for (const Energies& part : energies) {
      total.errors += part.errors;
      total.weights += part.weights;
    }
    codes_.error = total.weights > 0 ? std::sqrt(total.errors / total.weights) : 0;
    if (input_ != nullptr && !input_->smoothing.outliers.empty())
      codes_.outlier_weights = rows_of(input_->smoothing.outliers);
    return std::move(codes_);
  }

 private:
  struct Energies {
    double errors = 0;
    double weights = 0;
  };

  int64_t lanes_from(int64_t first) const { return std::min(kLanes, layout_.outputs - first); }

  Tensor rows_of(const std::vector<int64_t>& channels) const {
    Floats rows;
    for (const int64_t channel : channels) {
      for (int64_t output = 0; output < layout_.outputs; ++output)
        rows.push_back(weights_.values<float>()[layout_.index(output, channel, 0)]);
    }
    return Tensor::of(rows, {std::ssize(channels), layout_.outputs});
  }

  Energies encode_strip(int64_t first) {
    const Strip weights = load(first);
    const Grid grid = grid_for(weights, first);
    const Strip steps = round_to_grid(weights, grid, feedback_);
    if (codes_.block_size > 0) {
      store_blocks(steps, grid, first);
    } else {
      store_channels(steps, grid, first);
    }

    Strip errors = weights;
    Lanes error_squares = {};
    Lanes squares = {};
    for (int64_t row = 0; row < std::ssize(weights); ++row) {
      const Lanes& scale = grid.at(row).scale;
      for (int64_t i = 0; i < kLanes; ++i) {
        errors[row][i] -= steps[row][i] * scale[i];
        error_squares[i] += errors[row][i] * errors[row][i];
        squares[i] += weights[row][i] * weights[row][i];
      }
    }
    if (!codes_.bias_terms.empty()) store_bias_terms(weights, errors, first);
    return {std::reduce(error_squares.begin(), error_squares.end(), 0.0),
            std::reduce(squares.begin(), squares.end(), 0.0)};
  }

  // The weights for the smoothed input.
  Strip load(int64_t first) const {
    const std::span<const float> values = weights_.values<float>();
    const bool is_smoothed = input_ != nullptr && !input_->smoothing.factors.empty();
    Strip strip(layout_.depth * layout_.taps);
    for (int64_t i = 0; i < lanes_from(first); ++i) {
      const int64_t first_channel = layout_.first_channel(first + i);
      for (int64_t place = 0; place < layout_.depth; ++place) {
        const float factor = is_smoothed ? input_->smoothing.factors[first_channel + place] : 1;
        for (int64_t tap = 0; factor > 0 && tap < layout_.taps; ++tap)
          strip[tap * layout_.depth + place][i] = values[layout_.index(first + i, place, tap)] / factor;
      }
    }
    return strip;
  }

  // A static layer's bias is an int32 in units of both scales, and the sums are added to it.
  Lanes least_scales(int64_t first) const {
    constexpr float kLargestBias = 1 << 28;
    Lanes least = {};
    if (form_ != Form::kInt8 || mode_ != Mode::kStatic || layer_.bias.empty()) return least;
    for (int64_t i = 0; i < lanes_from(first); ++i)
      least[i] = std::abs(layer_.bias[first + i]) / input_->range.scale / kLargestBias;
    return least;
  }

  // On x86 without VNNI, other engines add the products of two neighbours in 16 bits, and let that saturate.
  // No byte makes it do so if the two weights add up to 128 at most. A depthwise window is widened first.
  Grid grid_for(const Strip& weights, int64_t first) const {
    constexpr float kHighestOfSevenBits = 64;
    if (codes_.bits == 4)
      return fitted_four_bit_grid(weights, codes_.block_size,
                                  feedback_ != nullptr ? feedback_->importance : Floats());
    const Lanes least = least_scales(first);
    if (codes_.block_size > 0) return symmetric_grid(weights, codes_.block_size, INT8_MAX, least);
    if (form_ != Form::kInt8 || layer_.is_depthwise())
      return symmetric_grid(weights, std::ssize(weights), INT8_MAX, least);
    // With an odd depth, engines differ in which taps are neighbours.
    const bool has_known_pairs = layout_.depth % 2 == 0 || layer_.kind == LayerKind::kMatrix;
    if (has_known_pairs) return paired_grid(weights, least);
    return symmetric_grid(weights, std::ssize(weights), kHighestOfSevenBits, least);
  }

  void store_channels(const Strip& steps, const Grid& grid, int64_t first) {
    WeightLayout stored = layout_;
    if (layer_.kind == LayerKind::kMatrix) stored.output_axis = 1;
    const std::span<int8_t> values = codes_.values.mutable_values<int8_t>();
    const int64_t lanes = lanes_from(first);
    for (int64_t place = 0; place < layout_.depth; ++place) {
      for (int64_t tap = 0; tap < layout_.taps; ++tap) {
        const Lanes& row = steps[tap * layout_.depth + place];
        for (int64_t i = 0; i < lanes; ++i)
          values[stored.index(first + i, place, tap)] = static_cast<int8_t>(row[i]);
      }
    }
    std::copy_n(grid.blocks[0].scale.begin(), lanes, &codes_.scales.mutable_values<float>()[first]);
  }

  // The first of two codes of 4 bits takes a byte's low half. Those of 8 bits have a zero point of 128.
  void store_blocks(const Strip& steps, const Grid& grid, int64_t first) {
    const int64_t bits = codes_.bits;
    const auto put = [bits](uint8_t* bytes, int64_t index, float code) {
      bytes[index * bits / 8] |= static_cast<uint8_t>(static_cast<int>(code) << (index * bits % 8));
    };
    const int64_t blocks = std::ssize(grid.blocks);
    for (int64_t i = 0; i < lanes_from(first); ++i) {
      const int64_t output = first + i;
      uint8_t* values =
          &codes_.values.mutable_values<uint8_t>()[output * blocks * codes_.block_size * bits / 8];
      for (int64_t block = 0; block < blocks; ++block) {
        const float zero_point = bits == 4 ? -grid.blocks[block].lowest[i] : 128;
        const int64_t end = std::min((block + 1) * codes_.block_size, layout_.depth);
        for (int64_t row = block * codes_.block_size; row < end; ++row)
          put(values, row, steps[row][i] + zero_point);
        codes_.scales.mutable_values<float>()[output * blocks + block] = grid.blocks[block].scale[i];
        if (codes_.zero_points)
          put(&codes_.zero_points->mutable_values<uint8_t>()[output * ceil_div(blocks, 2)], block,
              zero_point);
      }
    }
  }

  void store_bias_terms(const Strip& weights, const Strip& errors, int64_t first) {
    const Floats& means = input_->moments->means;
    const Floats& terms = input_->smoothing.terms;
    for (int64_t i = 0; i < lanes_from(first); ++i) {
      const int64_t first_channel = layout_.first_channel(first + i);
      double sum = 0;
      for (int64_t tap = 0; tap < layout_.taps; ++tap) {
        for (int64_t place = 0; place < layout_.depth; ++place) {
          const int64_t row = tap * layout_.depth + place;
          sum += errors[row][i] * means[first_channel + place];
          if (!terms.empty()) sum -= weights[row][i] * terms[first_channel + place];
        }
      }
      codes_.bias_terms[first + i] = static_cast<float>(sum);
    }
  }

  const Layer& layer_;
  const WeightLayout& layout_;
  const Form form_;
  const Mode mode_;
  const Activation* input_;
  const Feedback* feedback_;
  const Tensor weights_;
  Codes codes_;
};

}  // namespace

bool has_blocks(const Layer& layer) {
  return layer.kind == LayerKind::kMatrix && layer.layout.depth >= kSmallestBlock;
}

Codes encode(const Layer& layer, Form form, Mode mode, const Activation* input, const Feedback* feedback) {
  return Encoder(layer, form, mode, input, feedback).run();
}

}  // namespace hr::quantise
