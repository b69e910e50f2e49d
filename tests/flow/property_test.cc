// Random flows against a sequential model that has no queues: each message is a tree of its parts, and
// a node is a function from trees to a tree.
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
  return {hash % 23 == 0 ? kFailed : hash % 11 == 0 ? kSkipped : kFine, static_cast<int64_t>(hash % 100000)};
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
  return join(ids, path, state == kFine ? join(value) : state == kSkipped ? "skipped" : "failed");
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
  RandomFlow(uint32_t seed, int64_t count) : random_(seed) {
    streams_.push_back({FlowData("x"), {}, {}});
    for (int64_t id = 1; id <= count; ++id) {
      streams_[0].messages.push_back({kFine, id});
      ids_.push_back({id});
    }
    for (int salt = 1, nodes = static_cast<int>(random_.between(1, 9)); salt <= nodes; ++salt) {
      const size_t depth = streams_.back().generators.size();
      const int64_t choice = random_.between(0, 9);
      if (choice < 3 && depth > 0) {
        add_gather(salt);
      } else if (choice == 0) {
        add_window(salt);
      } else {
        add_function(salt, choice > 6 && depth < 2, choice == 4);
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
    const int64_t size = random_.between(1, 4), stride = random_.between(1, size);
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
    for (size_t i = 0, seen = 0, start = 0; i < ids_.size(); ++i) {
      if (input.messages[i].state != kFine) {
        streams_[0].messages.push_back(input.messages[i]), ids.push_back(ids_[i]);
      } else if (++seen == start + size || seen == members.size()) {
        std::vector<int64_t> numbers, &all = ids.emplace_back();
        for (size_t m = std::exchange(start, start + stride); m < seen; ++m) {
          numbers.push_back(input.messages[members[m]].value);
          all.insert(all.end(), ids_[members[m]].begin(), ids_[members[m]].end());
        }
        streams_[0].messages.push_back(mix(salt, numbers));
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
  for (uint32_t seed = 0; seed < 400; ++seed) {
    RandomFlow model(seed, kCount);
    FlowGraph flow = model.build();
    std::vector<std::string> actual;
    std::set<int64_t> answered;
    const auto note = [&](const Result& result) {
      const State state = result.error ? kFailed : result.skipped ? kSkipped : kFine;
      actual.push_back(describe(result.ids, result.path, state,
                                state == kFine ? result.values()[0].tensor().values<int64_t>()[0] : 0));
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

}  // namespace
}  // namespace hr
