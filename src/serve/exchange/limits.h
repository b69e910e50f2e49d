// The limits that have no setting. docs/reference/server.md states them.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

namespace hr::serve {

inline constexpr size_t kMaxConnections = 1024;
/// Of a connection that has been answered before, and has nothing open.
inline constexpr std::chrono::minutes kIdleTimeout(5);
/// A client that sends or reads more slowly than this counts as stalled.
inline constexpr int64_t kMinBytesPerSecond = 4096;

/// A request's line and headers.
inline constexpr size_t kMaxHeadBytes = 16 << 10;
/// The body of a request that runs no model.
inline constexpr size_t kMaxQueryBytes = 4 << 10;
/// Requests and answers may hold this much together, or else eight of the largest request.
inline constexpr size_t kMinBudgetBytes = 512 << 20;
/// One answer may take half of that, up to what gRPC's clients can read.
inline constexpr size_t kMaxAnswerBytes = 1 << 30;
/// The parts that a pipeline gives for one message.
inline constexpr size_t kMaxParts = 1 << 14;

/// gRPC: the calls on one connection, and the requests of one stream that are open or have an unsent answer.
inline constexpr uint32_t kMaxCalls = 128;
inline constexpr int64_t kMaxStreamedRequests = 64;

inline constexpr int kMaxJsonDepth = 64;
inline constexpr size_t kMaxKeys = 1024;
/// The values of a JSON body, apart from tensors' data.
inline constexpr size_t kMaxJsonValues = 1 << 20;

/// A request's inputs, and the outputs that it names.
inline constexpr size_t kMaxTensors = 1024;
/// The elements of a BYTES tensor, and the texts to embed.
inline constexpr int64_t kMaxTexts = 4096;
/// The prompts of a completion, times `n`.
inline constexpr int64_t kMaxChoices = 32;

}  // namespace hr::serve
