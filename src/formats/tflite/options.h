// The tables of options that operators have in the schema: each one's tag, and the slots of its fields.
#pragma once

#include <cstdint>

#include "formats/tflite/file.h"

namespace hr::tflite {

/// The schema grows by adding fields, and one that no rule has heard of may change the answer. So this throws
/// Unsupported if the operator's options have a field that is not listed here.
void refuse_unknown_options(const Operator& op);

struct AddOptions {
  static constexpr int kTag = 11;
  enum : uint8_t { kActivation, kPotScaleInt16, kFieldCount };
};

struct ArgMaxOptions {
  static constexpr int kTag = 40;
  enum : uint8_t { kOutputType, kFieldCount };
};

struct ArgMinOptions {
  static constexpr int kTag = 57;
  enum : uint8_t { kOutputType, kFieldCount };
};

struct BatchMatMulOptions {
  static constexpr int kTag = 101;
  enum : uint8_t { kAdjX, kAdjY, kAsymmetricInputs, kFieldCount };
};

struct BidirectionalSequenceLSTMOptions {
  static constexpr int kTag = 69;
  enum : uint8_t {
    kActivation,
    kCellClip,
    kProjClip,
    kMergeOutputs,
    kTimeMajor,
    kAsymmetricInputs,
    kFieldCount
  };
};

struct BidirectionalSequenceRNNOptions {
  static constexpr int kTag = 70;
  enum : uint8_t { kTimeMajor, kActivation, kMergeOutputs, kAsymmetricInputs, kFieldCount };
};

struct BucketizeOptions {
  static constexpr int kTag = 115;
  enum : uint8_t { kBoundaries, kFieldCount };
};

struct CallOnceOptions {
  static constexpr int kTag = 103;
  enum : uint8_t { kInitSubgraphIndex, kFieldCount };
};

struct CastOptions {
  static constexpr int kTag = 37;
  enum : uint8_t { kInDataType, kOutDataType, kFieldCount };
};

struct ConcatenationOptions {
  static constexpr int kTag = 10;
  enum : uint8_t { kAxis, kActivation, kFieldCount };
};

struct Conv2DOptions {
  static constexpr int kTag = 1;
  enum : uint8_t {
    kPadding,
    kStrideW,
    kStrideH,
    kActivation,
    kDilationWFactor,
    kDilationHFactor,
    kQuantizedBiasType,
    kFieldCount
  };
};

struct Conv3DOptions {
  static constexpr int kTag = 106;
  enum : uint8_t {
    kPadding,
    kStrideD,
    kStrideW,
    kStrideH,
    kActivation,
    kDilationDFactor,
    kDilationWFactor,
    kDilationHFactor,
    kFieldCount
  };
};

struct CumsumOptions {
  static constexpr int kTag = 102;
  enum : uint8_t { kExclusive, kReverse, kFieldCount };
};

struct DepthToSpaceOptions {
  static constexpr int kTag = 94;
  enum : uint8_t { kBlockSize, kFieldCount };
};

struct DepthwiseConv2DOptions {
  static constexpr int kTag = 2;
  enum : uint8_t {
    kPadding,
    kStrideW,
    kStrideH,
    kDepthMultiplier,
    kActivation,
    kDilationWFactor,
    kDilationHFactor,
    kFieldCount
  };
};

struct DivOptions {
  static constexpr int kTag = 29;
  enum : uint8_t { kActivation, kFieldCount };
};

struct FakeQuantOptions {
  static constexpr int kTag = 58;
  enum : uint8_t { kMin, kMax, kNumBits, kNarrowRange, kFieldCount };
};

struct FullyConnectedOptions {
  static constexpr int kTag = 8;
  enum : uint8_t {
    kActivation,
    kWeightsFormat,
    kKeepNumDims,
    kAsymmetricInputs,
    kQuantizedBiasType,
    kQuantSpec,
    kFieldCount
  };
};

struct GatherOptions {
  static constexpr int kTag = 23;
  enum : uint8_t { kAxis, kBatchDims, kFieldCount };
};

struct GeluOptions {
  static constexpr int kTag = 116;
  enum : uint8_t { kApproximate, kFieldCount };
};

struct IfOptions {
  static constexpr int kTag = 92;
  enum : uint8_t { kThenSubgraphIndex, kElseSubgraphIndex, kFieldCount };
};

struct L2NormOptions {
  static constexpr int kTag = 12;
  enum : uint8_t { kActivation, kFieldCount };
};

struct LSTMOptions {
  static constexpr int kTag = 14;
  enum : uint8_t { kActivation, kCellClip, kProjClip, kKernelType, kAsymmetricInputs, kFieldCount };
};

struct LeakyReluOptions {
  static constexpr int kTag = 75;
  enum : uint8_t { kAlpha, kFieldCount };
};

struct LocalResponseNormalizationOptions {
  static constexpr int kTag = 13;
  enum : uint8_t { kRadius, kBias, kAlpha, kBeta, kFieldCount };
};

struct MirrorPadOptions {
  static constexpr int kTag = 77;
  enum : uint8_t { kMode, kFieldCount };
};

struct MulOptions {
  static constexpr int kTag = 21;
  enum : uint8_t { kActivation, kFieldCount };
};

struct OneHotOptions {
  static constexpr int kTag = 61;
  enum : uint8_t { kAxis, kFieldCount };
};

struct PackOptions {
  static constexpr int kTag = 59;
  enum : uint8_t { kValuesCount, kAxis, kFieldCount };
};

struct Pool2DOptions {
  static constexpr int kTag = 5;
  enum : uint8_t { kPadding, kStrideW, kStrideH, kFilterWidth, kFilterHeight, kActivation, kFieldCount };
};

struct RNNOptions {
  static constexpr int kTag = 7;
  enum : uint8_t { kActivation, kAsymmetricInputs, kFieldCount };
};

struct RandomOptions {
  static constexpr int kTag = 114;
  enum : uint8_t { kSeed, kSeed2, kFieldCount };
};

struct ReducerOptions {
  static constexpr int kTag = 27;
  enum : uint8_t { kKeepDims, kFieldCount };
};

struct ReshapeOptions {
  static constexpr int kTag = 17;
  enum : uint8_t { kNewShape, kFieldCount };
};

struct ResizeBilinearOptions {
  static constexpr int kTag = 15;
  enum : uint8_t { kAlignCorners = 2, kHalfPixelCenters, kFieldCount };
};

struct ResizeNearestNeighborOptions {
  static constexpr int kTag = 74;
  enum : uint8_t { kAlignCorners, kHalfPixelCenters, kFieldCount };
};

struct ReverseSequenceOptions {
  static constexpr int kTag = 87;
  enum : uint8_t { kSeqDim, kBatchDim, kFieldCount };
};

struct SVDFOptions {
  static constexpr int kTag = 6;
  enum : uint8_t { kRank, kActivation, kAsymmetricInputs, kFieldCount };
};

struct SequenceRNNOptions {
  static constexpr int kTag = 31;
  enum : uint8_t { kTimeMajor, kActivation, kAsymmetricInputs, kFieldCount };
};

struct ShapeOptions {
  static constexpr int kTag = 55;
  enum : uint8_t { kOutType, kFieldCount };
};

struct SoftmaxOptions {
  static constexpr int kTag = 9;
  enum : uint8_t { kBeta, kFieldCount };
};

struct SpaceToDepthOptions {
  static constexpr int kTag = 19;
  enum : uint8_t { kBlockSize, kFieldCount };
};

struct SparseToDenseOptions {
  static constexpr int kTag = 50;
  enum : uint8_t { kValidateIndices, kFieldCount };
};

struct SplitOptions {
  static constexpr int kTag = 35;
  enum : uint8_t { kNumSplits, kFieldCount };
};

struct SplitVOptions {
  static constexpr int kTag = 79;
  enum : uint8_t { kNumSplits, kFieldCount };
};

struct SqueezeOptions {
  static constexpr int kTag = 30;
  enum : uint8_t { kSqueezeDims, kFieldCount };
};

struct StableHLOCompositeOptions {
  static constexpr int kTag = Operator::kSecondUnion + 21;
  enum : uint8_t {
    kName,
    kDecompositionSubgraphIndex,
    kCompositeAttributes,
    kCompositeAttributesFormat,
    kVersion,
    kFieldCount
  };
};

struct StridedSliceOptions {
  static constexpr int kTag = 32;
  enum : uint8_t { kBeginMask, kEndMask, kEllipsisMask, kNewAxisMask, kShrinkAxisMask, kOffset, kFieldCount };
};

struct SubOptions {
  static constexpr int kTag = 28;
  enum : uint8_t { kActivation, kPotScaleInt16, kFieldCount };
};

struct TransposeConvOptions {
  static constexpr int kTag = 49;
  enum : uint8_t { kPadding, kStrideW, kStrideH, kActivation, kQuantizedBiasType, kFieldCount };
};

struct UnidirectionalSequenceLSTMOptions {
  static constexpr int kTag = 71;
  enum : uint8_t {
    kActivation,
    kCellClip,
    kProjClip,
    kTimeMajor,
    kAsymmetricInputs,
    kDiagonalRecurrentTensors,
    kFieldCount
  };
};

struct UniqueOptions {
  static constexpr int kTag = 80;
  enum : uint8_t { kIdxOutType, kFieldCount };
};

struct UnpackOptions {
  static constexpr int kTag = 64;
  enum : uint8_t { kNum, kAxis, kFieldCount };
};

struct VarHandleOptions {
  static constexpr int kTag = 111;
  enum : uint8_t { kContainer, kSharedName, kFieldCount };
};

struct WhileOptions {
  static constexpr int kTag = 93;
  enum : uint8_t { kCondSubgraphIndex, kBodySubgraphIndex, kFieldCount };
};

}  // namespace hr::tflite
