// Random flows against a sequential model that has no queues: each message is a tree of its parts, and
// a node is a function from trees to a tree.
#include <algorithm>
#include <functional>
#include <latch>
#include <set>
#include <thread>

#include "headrace/headrace.h"
#include "support.h"

namespace hr {
namespace {

enum State { kFine, kSkipped, kFailed };

// With parts, `state` says how their generator ended.
struct Tree {
  State state = kFine;
  int64_t value = 0;
  std::vector<Tree> parts;
};

struct Stream {
  FlowOperator port;
  std::vector<int> generators;
  std::vector<Tree> messages;
};

// What every function computes. It depends on the salt and the inputs alone.
Tree mix(int64_t salt, const std::vector<int64_t>& inputs) {
  auto hash = static_cast<uint64_t>(salt);
  for (const int64_t input : inputs) hash = (hash + input + 1) * 0x9E3779B97F4A7C15 >> 20;
  const auto value = static_cast<int64_t>(hash % 100000);
  if (hash % 23 == 0) return {kFailed, value};
  return {hash % 11 == 0 ? kSkipped : kFine, value};
}

Tree spread(int64_t salt, const std::vector<int64_t>& inputs) {
  const Tree seed = mix(salt, inputs);
  Tree tree = {seed.state == kFailed ? kFailed : kFine};
  for (int64_t i = 0; i < seed.value % 5; ++i) tree.parts.push_back({kFine, seed.value + i});
  return tree;
}

Message wrap(int64_t value) { return Tensor::of<int64_t>({value}); }

void emit_or_throw(FlowCall& call, const Tree& leaf) {
  if (leaf.state == kFailed) throw std::runtime_error("planned");
  if (leaf.state == kFine) call.emit(wrap(leaf.value));
}

std::vector<int64_t> numbers_at(std::span<const Message> messages, size_t row) {
  std::vector<int64_t> numbers;
  for (const Message& message : messages) numbers.push_back(message.tensor().values<int64_t>()[row]);
  // Uneven delays, so that replicas and branches overtake each other.
  if (!numbers.empty() && numbers[0] % 16 == 0)
    std::this_thread::sleep_for(std::chrono::microseconds(numbers[0] % 300));
  return numbers;
}

using Operands = std::vector<std::pair<const Tree*, size_t>>;  // with the levels of parts below each
using Leaf = std::function<Tree(const std::vector<int64_t>&)>;

Tree combine(const Operands& operands, const Leaf& leaf) {
  const auto [lead, depth] = *std::ranges::max_element(operands, {}, &Operands::value_type::second);
  Tree result;
  std::vector<int64_t> numbers;
  for (const auto& [tree, below] : operands) {
    const bool is_told_by_parts = below == 0 && tree->state == kFailed && depth > 0 && !lead->parts.empty();
    if (!is_told_by_parts) result.state = std::max(result.state, tree->state);
    numbers.push_back(tree->value);
  }
  if (depth == 0) return result.state == kFine ? leaf(numbers) : result;
  for (size_t i = 0; i < lead->parts.size(); ++i) {
    Operands inner;
    for (const auto& [tree, below] : operands)
      inner.emplace_back(below > 0 ? &tree->parts[i] : tree, below - (below > 0 ? 1 : 0));
    result.parts.push_back(combine(inner, leaf));
  }
  return result;
}

Tree gather(const Tree& tree, size_t depth, int64_t salt) {
  Tree result = {tree.state};
  std::vector<int64_t> numbers;
  for (const Tree& part : tree.parts) {
    if (depth > 1) result.parts.push_back(gather(part, depth - 1, salt));
    if (depth == 1 && part.state == kFailed) result.state = kFailed;
    if (depth == 1 && part.state == kFine) numbers.push_back(part.value);
  }
  return depth == 1 && result.state == kFine ? mix(salt, numbers) : result;
}

std::string describe(const std::vector<int64_t>& ids, const std::vector<int64_t>& path, State state,
                     int64_t value) {
  if (state == kFine) return join(ids, path, value);
  return join(ids, path, state == kSkipped ? "skipped" : "failed");
}

// A request gets whatever id is next, so its results are described as if it had `id`.
std::string describe(const Result& result, std::optional<int64_t> id = {}) {
  const std::vector<int64_t> ids = id ? std::vector(result.ids.size(), *id) : result.ids;
  if (result.error || result.skipped) return describe(ids, result.path, result.error ? kFailed : kSkipped, 0);
  return describe(ids, result.path, kFine, result.values()[0].tensor().values<int64_t>()[0]);
}

void list_results(const Tree& tree, size_t depth, const std::vector<int64_t>& ids,
                  const std::vector<int64_t>& path, std::vector<std::string>& results) {
  for (int64_t i = 0; i < std::ssize(tree.parts); ++i) {
    std::vector<int64_t> inner = path;
    inner.push_back(i);
    list_results(tree.parts[i], depth - 1, ids, inner, results);
  }
  if (!tree.parts.empty() && tree.state != kFailed) return;
  results.push_back(
      describe(ids, path, depth > 0 && tree.state == kFine ? kSkipped : tree.state, tree.value));
}

class RandomFlow {
 public:
  // The seed alone sets the wiring. It models the messages from `first` to `last`, whose ids are their
  // values.
  RandomFlow(uint32_t seed, int64_t first, int64_t last) : random_(seed) {
    streams_.push_back({FlowData("x"), {}, {}});
    for (int64_t id = first; id <= last; ++id) {
      streams_[0].messages.push_back({kFine, id});
      ids_.push_back({id});
    }
    const int64_t nodes = random_.between(1, 9);
    for (int salt = 1; salt <= nodes; ++salt) {
      const size_t depth = streams_.back().generators.size();
      const int64_t choice = random_.between(0, 9);
      if (choice < 3 && depth > 0) {
        add_gather(salt);
      } else if (choice == 0) {
        add_window(salt);
      } else {
        add_function(salt, /*generates=*/choice > 6 && depth < 2, /*batches=*/choice == 4);
      }
    }
  }

  FlowGraph build() { return FlowGraph({streams_.back().port}, {.queue_depth = random_.between(1, 4)}); }

  std::vector<std::string> expected() const {
    std::vector<std::string> results;
    for (size_t i = 0; i < ids_.size(); ++i)
      list_results(streams_.back().messages[i], streams_.back().generators.size(), ids_[i], {}, results);
    return results;
  }

 private:
  NodeOptions options() {
    return {.replicas = random_.one_in(3) ? 3 : 1,
            .queue_depth = random_.one_in(4) ? std::optional(random_.between(1, 70)) : std::nullopt};
  }

  static FunctionPp function(int salt, bool generates, bool batches) {
    const auto generator = [salt](FlowCall& call) {
      const Tree tree = spread(salt, numbers_at(call.inputs(), 0));
      for (const Tree& part : tree.parts) call.emit(wrap(part.value));
      if (tree.state == kFailed) throw std::runtime_error("planned");
    };
    const auto on_rows = [salt](FlowCall& call) {
      std::vector<int64_t> values;
      for (int64_t row = 0; row < call.input(0).tensor().size(); ++row) {
        const Tree leaf = mix(salt, numbers_at(call.inputs(), row));
        if (leaf.state != kFine) return emit_or_throw(call, leaf);
        values.push_back(leaf.value);
      }
      call.emit(Tensor::of(values));
    };
    if (generates) return FunctionPp::generator(generator);
    return batches ? FunctionPp(on_rows) : FunctionPp([salt](FlowCall& call) {
      emit_or_throw(call, mix(salt, numbers_at(call.inputs(), 0)));
    });
  }

  // It reads the newest stream, and earlier ones whose generators are still open around it.
  void add_function(int salt, bool generates, bool batches) {
    std::vector<const Stream*> inputs = {&streams_.back()};
    std::vector<int> generators = streams_.back().generators;
    for (int tries = 0; tries < 2; ++tries) {
      const Stream& other = streams_[random_.between(0, std::ssize(streams_) - 1)];
      if (std::ranges::mismatch(other.generators, generators).in1 == other.generators.end())
        inputs.insert(inputs.begin() + tries, &other);
    }
    std::vector<FlowOperator> ports;
    for (const Stream* input : inputs) ports.push_back(input->port);
    NodeOptions chosen = options();
    if (batches) chosen.batch = Batch{random_.between(1, 6), random_.one_in(2) ? 0 : 0.2};
    if (generates) generators.push_back(salt);
    Stream made = {FlowNode(function(salt, generates, batches), chosen).wire(ports), generators, {}};
    for (size_t i = 0; i < ids_.size(); ++i) {
      Operands operands;
      for (const Stream* input : inputs) operands.emplace_back(&input->messages[i], input->generators.size());
      made.messages.push_back(combine(operands, [&](const std::vector<int64_t>& numbers) {
        return (generates ? spread : mix)(salt, numbers);
      }));
    }
    streams_.push_back(std::move(made));
  }

  void add_gather(int salt) {
    const Stream& input = streams_.back();
    NodeOptions chosen = options();
    chosen.gather = true;
    const auto total = [salt](FlowCall& call) {
      emit_or_throw(call, mix(salt, numbers_at(call.input(0).as<Messages>(), 0)));
    };
    Stream made = {FlowNode(FunctionPp(total), chosen)(input.port),
                   {input.generators.begin(), input.generators.end() - 1},
                   {}};
    for (const Tree& tree : input.messages)
      made.messages.push_back(gather(tree, input.generators.size(), salt));
    streams_.push_back(std::move(made));
  }

  // Nothing from before a window can be paired with what follows it, so it starts the streams anew.
  void add_window(int salt) {
    const Stream input = streams_.back();
    const int64_t size = random_.between(1, 4);
    const int64_t stride = random_.between(1, size);
    NodeOptions chosen = options();
    chosen.window = CountBatch{size, stride};
    const auto total = [salt](FlowCall& call) {
      const std::span<const int64_t> members = call.input(0).tensor().values<int64_t>();
      emit_or_throw(call, mix(salt, {members.begin(), members.end()}));
    };
    streams_ = {{FlowNode(FunctionPp(total), chosen)(input.port), {}, {}}};
    std::vector<size_t> members;
    for (size_t i = 0; i < ids_.size(); ++i) {
      if (input.messages[i].state == kFine) members.push_back(i);
    }
    std::vector<std::vector<int64_t>> ids;
    size_t seen = 0;
    size_t start = 0;
    for (size_t i = 0; i < ids_.size(); ++i) {
      if (input.messages[i].state != kFine) {
        streams_[0].messages.push_back(input.messages[i]);
        ids.push_back(ids_[i]);
        continue;
      }
      ++seen;
      if (seen == start + size || seen == members.size()) {
        std::vector<int64_t> numbers;
        std::vector<int64_t>& all = ids.emplace_back();
        for (size_t m = start; m < seen; ++m) {
          numbers.push_back(input.messages[members[m]].value);
          all.insert(all.end(), ids_[members[m]].begin(), ids_[members[m]].end());
        }
        streams_[0].messages.push_back(mix(salt, numbers));
        start += stride;
      }
    }
    ids_ = std::move(ids);
  }

  Random random_;
  std::vector<Stream> streams_;
  std::vector<std::vector<int64_t>> ids_;
};

TEST(FlowProperty, RandomFlowsGiveTheSequentialResultsInOrder) {
  constexpr int64_t kCount = 40;
  Messages items;
  for (int64_t id = 1; id <= kCount; ++id) items.push_back(wrap(id));
  for (uint32_t seed = 0; seed < rounds_of(400); ++seed) {
    RandomFlow model(seed, 1, kCount);
    FlowGraph flow = model.build();
    std::vector<std::string> actual;
    std::set<int64_t> answered;
    const auto note = [&](const Result& result) {
      actual.push_back(describe(result));
      answered.insert(result.ids.begin(), result.ids.end());
    };
    if (seed % 2 == 0) {
      for (const Result& result : flow.map(items)) note(result);
    } else {
      const std::jthread feeder([&] {
        for (const Message& item : items) flow.feed({item});
        flow.close();
      });
      while (const std::optional<Result> result = flow.fetch()) note(*result);
    }
    ASSERT_EQ(actual, model.expected()) << "seed " << seed;
    ASSERT_EQ(answered.size(), kCount) << "seed " << seed;
  }
}

void expect_as_if_alone(const ResultFuture& future, uint32_t seed, int64_t value) {
  std::vector<std::string> actual;
  for (const Result& result : future.get()) {
    EXPECT_EQ(result.id, future.id());
    actual.push_back(describe(result, value));
  }
  EXPECT_EQ(actual, RandomFlow(seed, value, value).expected()) << "seed " << seed << ", value " << value;
}

// Some requests are cancelled, and some time out, on their way.
void submit_many(FlowGraph& flow, uint32_t seed, int64_t first, int64_t count) {
  std::vector<std::pair<int64_t, ResultFuture>> kept;
  for (int64_t value = first; value < first + count; ++value) {
    kept.emplace_back(value, flow.submit({wrap(value)}, {.blocks = value % 2 == 0}));
    if (value % 3 != 0) continue;
    const ResultFuture unwanted = flow.submit({wrap(value)});
    flow.submit({wrap(value)}, {.timeout = std::chrono::microseconds(value % 100 * 20)});
    unwanted.cancel();
  }
  for (const auto& [value, future] : kept) expect_as_if_alone(future, seed, value);
}

TEST(FlowProperty, EachRequestIsAnsweredAsIfAloneAndFedMessagesKeepTheirOrder) {
  constexpr int64_t kCount = 12;
  for (uint32_t seed = 0; seed < rounds_of(200); ++seed) {
    RandomFlow model(seed, 1, kCount);
    FlowGraph flow = model.build();
    // The ids that the fed messages get, in order, stand for 1, 2, ...
    std::vector<int64_t> fed_ids;
    std::vector<Result> fetched;
    {
      const std::jthread fetcher([&] {
        while (std::optional<Result> result = flow.fetch()) fetched.push_back(std::move(*result));
      });
      std::jthread first([&] { submit_many(flow, seed, 100, kCount); });
      std::jthread second([&] { submit_many(flow, seed, 200, kCount); });
      for (int64_t value = 1; value <= kCount; ++value) fed_ids.push_back(flow.feed({wrap(value)}));
      first.join();
      second.join();
      flow.close();
    }
    std::vector<std::string> actual;
    for (Result& result : fetched) {
      for (int64_t& id : result.ids) id = std::ranges::find(fed_ids, id) - fed_ids.begin() + 1;
      actual.push_back(describe(result));
    }
    ASSERT_EQ(actual, model.expected()) << "seed " << seed;
    ASSERT_TRUE(flow.join());
    for (const auto& [name, queue] : flow.stats().queues)
      ASSERT_EQ(queue.depth, 0) << name << ", seed " << seed;
  }
}

// The random flow is nested behind a node that holds two messages, one fed and one submitted.
TEST(FlowProperty, RequestsOvertakeMessagesThatAreHeldUp) {
  for (uint32_t seed = 0; seed < 100; ++seed) {
    std::latch release(1);
    const FunctionPp hold([&](FlowCall& call) {
      if (call.id() <= 2) release.wait();
      call.emit(call.input(0));
    });
    const FlowGraph inner = RandomFlow(seed, 1, 1).build();
    FlowGraph flow({FlowNode(inner)(FlowNode(hold, {.replicas = 3})(FlowData("x")))}, {.queue_depth = 1});
    flow.feed({wrap(1)});
    const ResultFuture held = flow.submit({wrap(2)});
    submit_many(flow, seed, 100, 6);
    EXPECT_FALSE(held.wait(std::chrono::seconds(0)));
    release.count_down();
    // Nobody fetches, so the fed message's parts may fill its queues and keep a generator waiting.
    expect_as_if_alone(held, seed, 2);
    flow.cancel();
  }
}

}  // namespace
}  // namespace hr
