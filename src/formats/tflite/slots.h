// Slots, as the schema numbers them.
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
  enum : uint8_t { kCode, kInputs, kOutputs, kOptionsTag, kOptions, kCustom, kIntermediates = 8 };
  enum : uint8_t { kLargeCustom = 9, kSecondTag = 11 };
};
struct CodeSlot {
  enum : uint8_t { kSmall, kCustomName, kLarge = 3 };
};
struct SignatureSlot {
  enum : uint8_t { kInputs, kOutputs, kKey, kSubgraph = 4 };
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
    kOpenShape,
    kHasRank
  };
  // TFLite's external buffer, or circle's compression.
  enum : uint8_t { kElsewhere = 10 };
};
struct BufferSlot {
  enum : uint8_t { kData, kOffset };
};

}  // namespace hr::tflite
