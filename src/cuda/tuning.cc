#include "cuda/tuning.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "base/shape.h"
#include "headrace/error.h"
#include "headrace/interrupt.h"

namespace hr::cuda {
namespace {

// After one run to warm up.
int64_t shortest_nanoseconds(Queue& queue, int runs, const std::function<void()>& enqueue) {
  enqueue();
  queue.record_event();
  for (int run = 0; run < runs; ++run) {
    enqueue();
    queue.record_event();
  }
  queue.wait();
  const std::vector<int64_t> times = queue.take_event_times();
  int64_t shortest = INT64_MAX;
  for (size_t i = 1; i < times.size(); ++i) shortest = std::min(shortest, times[i] - times[i - 1]);
  return shortest;
}

// In a graph, as in real runs. Otherwise a short algorithm would be timed by how fast the host can launch it.
int64_t nanoseconds_of(const Algorithm& algorithm, const Algorithm::Operands& operands, Queue& queue) {
  constexpr int64_t kEnoughNanoseconds = 100'000;
  constexpr int64_t kMaxRepeats = 8;
  const int64_t estimate =
      shortest_nanoseconds(queue, /*runs=*/1, [&] { algorithm.enqueue(queue, operands); });
  const int64_t repeats = std::min(kEnoughNanoseconds / std::max<int64_t>(estimate, 1) + 1, kMaxRepeats);
  Handle graph;
  try {
    graph = queue.capture([&] {
      for (int64_t i = 0; i < repeats; ++i) algorithm.enqueue(queue, operands);
    });
  } catch (const Error&) {
    // Another thread can spoil a capture, which says nothing against the algorithm.
    return estimate;
  }
  return shortest_nanoseconds(queue, /*runs=*/2, [&] { queue.replay(graph); }) / repeats;
}

// Their contents do not matter. `buffers` keeps the memory.
Algorithm::Operands allocate_operands(const Problem& problem, int64_t workspace_bytes, Driver& driver,
                                      std::vector<Handle>& buffers) {
  const auto floats = [&](int64_t count) {
    buffers.push_back(driver.allocate(count * sizeof(float)));
    return buffers.back().get();
  };
  Algorithm::Operands operands;
  if (const auto* gemm = std::get_if<Gemm>(&problem)) {
    const int64_t results = gemm->batch * gemm->rows * gemm->columns;
    operands.a = floats(gemm->batch * gemm->rows * gemm->depth);
    operands.b = floats(gemm->batch * gemm->depth * gemm->columns);
    if (gemm->bias) operands.bias = floats(gemm->columns);
    if (gemm->residual) operands.residual = floats(results);
    operands.result = floats(results);
  } else {
    const auto& convolution = std::get<Convolution>(problem);
    operands.a = floats(product(convolution.x));
    operands.b = floats(product(convolution.weights));
    operands.result = floats(product(convolution.result));
    if (convolution.is_weight_gradient) std::swap(operands.b, operands.result);
  }
  operands.workspace = floats(workspace_bytes / int64_t{sizeof(float)} + 1);
  return operands;
}

}  // namespace

std::shared_ptr<const Algorithm> fastest_of(const Algorithms& algorithms, const Problem& problem,
                                            Driver& driver) {
  int64_t workspace_bytes = 0;
  for (const auto& algorithm : algorithms)
    workspace_bytes = std::max(workspace_bytes, algorithm->workspace_bytes);
  std::vector<Handle> buffers;
  const Algorithm::Operands operands = allocate_operands(problem, workspace_bytes, driver, buffers);

  std::shared_ptr<const Algorithm> fastest;
  int64_t shortest = INT64_MAX;
  std::unique_ptr<Queue> queue;
  std::string last_failure;
  for (const auto& algorithm : algorithms) {
    InterruptScope::poll();
    if (!queue) queue = driver.make_queue();
    try {
      const int64_t time = nanoseconds_of(*algorithm, operands, *queue);
      if (time < shortest) {
        shortest = time;
        fastest = algorithm;
      }
    } catch (const Error& error) {
      last_failure = error.what();
      // The next one gets a fresh queue, since this may hold events or half of a capture.
      queue->wait();
      queue.reset();
    }
  }
  if (!fastest) throw TuningError(last_failure);
  return fastest;
}

}  // namespace hr::cuda
