#include "cuda/tuning.h"

#include <algorithm>

#include "base/shape.h"
#include "headrace/error.h"
#include "headrace/interrupt.h"

namespace hr::cuda {
namespace {

// In a graph, as in real runs. Otherwise a short routine would be timed by how fast the host can launch it.
int64_t nanoseconds_of(const Routine& routine, const Routine::Operands& operands, Queue& queue) {
  constexpr int64_t kEnoughNanoseconds = 100'000, kMostRepeats = 8;
  const auto shortest = [&](const std::function<void()>& enqueue, int times) {
    enqueue();
    for (queue.mark(); times > 0; --times) enqueue(), queue.mark();
    queue.wait();
    std::vector<int64_t> marks = queue.take_marks();
    int64_t least = INT64_MAX;
    for (size_t i = 1; i < marks.size(); ++i) least = std::min(least, marks[i] - marks[i - 1]);
    return least;
  };
  const int64_t alone = shortest([&] { routine.enqueue(queue, operands); }, 1);
  const int64_t repeats = std::min(kEnoughNanoseconds / std::max<int64_t>(alone, 1) + 1, kMostRepeats);
  const Handle graph = queue.capture([&] {
    for (int64_t i = 0; i < repeats; ++i) routine.enqueue(queue, operands);
  });
  return shortest([&] { queue.replay(graph); }, 2) / repeats;
}

}  // namespace

std::shared_ptr<const Routine> fastest_of(const Routines& routines, const Problem& problem, Driver& driver) {
  std::vector<Handle> held;
  const auto floats = [&](int64_t count) {
    return held.emplace_back(driver.allocate(count * sizeof(float))).get();
  };
  Routine::Operands operands = {};
  if (const auto* p = std::get_if<Product>(&problem)) {
    const int64_t results = p->batch * p->rows * p->columns;
    operands = {floats(p->batch * p->rows * p->depth), floats(p->batch * p->depth * p->columns),
                p->bias ? floats(p->columns) : nullptr, p->residual ? floats(results) : nullptr,
                floats(results)};
  } else {
    const auto& c = std::get<Convolution>(problem);
    operands = {floats(product(c.x)), floats(product(c.weights)), nullptr, nullptr,
                floats(product(c.result))};
    if (c.makes_weights) std::swap(operands.b, operands.result);
  }
  operands.workspace =
      floats(std::ranges::max(routines, {}, &Routine::workspace_bytes)->workspace_bytes / 4 + 1);

  std::shared_ptr<const Routine> best;
  int64_t least = INT64_MAX;
  for (std::unique_ptr<Queue> queue; const std::shared_ptr<const Routine>& routine : routines) {
    InterruptScope::poll();
    if (!queue) queue = driver.make_queue();
    try {
      if (const int64_t time = nanoseconds_of(*routine, operands, *queue); time < least)
        least = time, best = routine;
    } catch (const Error&) {
      std::exchange(queue, nullptr)->wait();
    }
  }
  return best;
}

}  // namespace hr::cuda
