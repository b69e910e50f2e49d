#include "formats/tflite/options.h"

#include <algorithm>

#include "base/text.h"
#include "formats/tflite/operator_context.h"

namespace hr::tflite {
namespace {

struct KnownOptions {
  int tag;
  int field_count;
};

template <class Options>
constexpr KnownOptions known() {
  return {Options::kTag, Options::kFieldCount};
}

// As of LiteRT 2.4. The other tables of supported operators have no fields.
constexpr KnownOptions kKnownOptions[] = {
    known<AddOptions>(),
    known<ArgMaxOptions>(),
    known<ArgMinOptions>(),
    known<BatchMatMulOptions>(),
    known<BidirectionalSequenceLSTMOptions>(),
    known<BidirectionalSequenceRNNOptions>(),
    known<BucketizeOptions>(),
    known<CallOnceOptions>(),
    known<CastOptions>(),
    known<ConcatenationOptions>(),
    known<Conv2DOptions>(),
    known<Conv3DOptions>(),
    known<CumsumOptions>(),
    known<DepthToSpaceOptions>(),
    known<DepthwiseConv2DOptions>(),
    known<DivOptions>(),
    known<FakeQuantOptions>(),
    known<FullyConnectedOptions>(),
    known<GatherOptions>(),
    known<GeluOptions>(),
    known<IfOptions>(),
    known<L2NormOptions>(),
    known<LSTMOptions>(),
    known<LeakyReluOptions>(),
    known<LocalResponseNormalizationOptions>(),
    known<MirrorPadOptions>(),
    known<MulOptions>(),
    known<OneHotOptions>(),
    known<PackOptions>(),
    known<Pool2DOptions>(),
    known<RNNOptions>(),
    known<RandomOptions>(),
    known<ReducerOptions>(),
    known<ReshapeOptions>(),
    known<ResizeBilinearOptions>(),
    known<ResizeNearestNeighborOptions>(),
    known<ReverseSequenceOptions>(),
    known<SVDFOptions>(),
    known<SequenceRNNOptions>(),
    known<ShapeOptions>(),
    known<SoftmaxOptions>(),
    known<SpaceToDepthOptions>(),
    known<SparseToDenseOptions>(),
    known<SplitOptions>(),
    known<SplitVOptions>(),
    known<SqueezeOptions>(),
    known<StableHLOCompositeOptions>(),
    known<StridedSliceOptions>(),
    known<SubOptions>(),
    known<TransposeConvOptions>(),
    known<UnidirectionalSequenceLSTMOptions>(),
    known<UniqueOptions>(),
    known<UnpackOptions>(),
    known<VarHandleOptions>(),
    known<WhileOptions>(),
};

}  // namespace

void refuse_unknown_options(const Operator& op) {
  constexpr int kMaxFields = 32;
  const KnownOptions* options = std::ranges::find(kKnownOptions, op.options_tag, &KnownOptions::tag);
  const int first_unknown = options != std::end(kKnownOptions) ? options->field_count : 0;
  for (int slot = first_unknown; slot < kMaxFields; ++slot) {
    if (op.options.find(slot, 1) != nullptr)
      throw Unsupported(join("with an option that is newer than this release, in field ", slot));
  }
}

}  // namespace hr::tflite
