// The fields of the schema's tables. A field's slot is its position in its table's definition. A union
// takes two slots: the first holds a tag that says which table the second holds.
#pragma once

#include <cstdint>

namespace hr::tflite {

struct ModelSlot {
  enum : uint8_t { kVersion, kCodes, kSubgraphs, kDescription, kBuffers, kMetadata = 6, kSignatures };
};

struct SubgraphSlot {
  enum : uint8_t { kTensors, kInputs, kOutputs, kOperators, kName, kCircleFormat };
};

struct OperatorSlot {
  enum : uint8_t {
    kCode,
    kInputs,
    kOutputs,
    kOptionsTag,
    kOptions,
    kCustomOptions,
    kIntermediates = 8,
    kCustomOptionsOffset,
    kCustomOptionsSize,
    kSecondOptionsTag,
    kSecondOptions
  };
};

struct CodeSlot {
  enum : uint8_t { kByteCode, kCustomName, kCode = 3 };
};

struct SignatureSlot {
  enum : uint8_t { kInputs, kOutputs, kKey, kSubgraph = 4 };
};

struct TensorMapSlot {
  enum : uint8_t { kName, kTensor };
};

struct MetadataSlot {
  enum : uint8_t { kName, kBuffer };
};

struct TensorSlot {
  enum : uint8_t {
    kShape,
    kType,
    kBuffer,
    kName,
    kQuantisation,
    kIsVariable,
    kSparsity,
    kShapeSignature,
    kHasRank,
    // TFLite's external buffer, or circle's compression.
    kExternalOrCompressed = 10
  };
};

struct QuantisationSlot {
  enum : uint8_t { kScales = 2, kZeroPoints, kDetailsTag, kAxis = 6 };
};

struct SparsitySlot {
  enum : uint8_t { kTraversalOrder, kBlockMap, kDimensions };
};

struct SparseDimensionSlot {
  enum : uint8_t { kFormat, kDenseSize, kSegmentsTag, kSegments, kIndicesTag, kIndices };
};

struct BufferSlot {
  enum : uint8_t { kData, kOffset, kSize };
};

}  // namespace hr::tflite
