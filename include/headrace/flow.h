#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "headrace/error.h"
#include "headrace/export.h"
#include "headrace/flow_node.h"

namespace hr {

namespace flow {
class Frontend;
struct Request;
struct Wiring;
}  // namespace flow

/// The answer to one fed message, or to one of its parts.
class HR_API Result {
 public:
  int64_t id = 0;
  /// The members of the window that it came from, or else `id` alone.
  std::vector<int64_t> ids;
  /// Its index among the parts of each generator above it, outermost first.
  std::vector<int64_t> path;
  Header header;
  /// It was filtered out or dropped on the way to every output.
  bool skipped = false;
  std::optional<NodeError> error;

  /// One per output; empty where that output was skipped. Throws `error` if there is one.
  const Messages& values() const;

 private:
  friend struct flow::Access;
  Messages values_;
};

struct FlowOptions {
  /// By default, the FlowData that the outputs depend on, in the order of their creation.
  std::vector<FlowData> inputs;
  int64_t queue_depth = 128;
  /// As for a Model. Each model node gets a folder inside the one that the key names.
  std::filesystem::path cache_dir = {};
  std::optional<std::string> key = {};
};

struct FeedOptions {
  Timeout timeout;
  std::optional<Header> header;
};

/// The results of one `FlowGraph::submit`, once they are there. Copies share them, and any thread may use
/// one, also after the flow has gone. Dropping it cancels nothing.
class HR_API ResultFuture {
 public:
  int64_t id() const;
  /// Whether it is done by then. A timeout here leaves the request running.
  bool wait(Timeout timeout = {}) const;
  /// Waits, and moves the results out, so it can be called once. A node's failure is in its Result. Throws
  /// TimeoutError if the request's timeout passed, and Error if the request or the flow was cancelled.
  std::vector<Result> get() const;
  /// Makes it done at once, and drops the work that has not begun. Gives false if it was already done.
  bool cancel() const;

 private:
  friend struct flow::Access;
  explicit ResultFuture(std::shared_ptr<flow::Request> request) : request_(std::move(request)) {}
  std::shared_ptr<flow::Request> request_;
};

struct SubmitOptions {
  /// For the whole request, from the call to its last result.
  Timeout timeout;
  std::optional<Header> header;
  /// Whether `submit` waits while the flow is full. An event loop turns this off: its request then waits in
  /// line without it, and it must limit their number itself.
  bool blocks = true;
  /// Called once when the future is done, in whatever way. The flow has one thread for all such calls, so it
  /// must not wait for another request.
  std::function<void(ResultFuture)> on_done;
};

struct FlowStats {
  struct Node {
    /// Messages that it ran on.
    int64_t processed = 0;
    int64_t failed = 0;
    /// Messages that were already skipped, failed or cancelled when they came.
    int64_t skipped = 0;
    double busy_s = 0;
    /// "miss" if its model has compiled anything, "hit" if all came from the cache, or "off".
    std::string_view cache = "off";
    /// For a node with a Batch: the calls that the processed messages took.
    int64_t batches = 0;
  };
  struct Queue {
    int64_t depth = 0;
    int64_t high_water = 0;
    int64_t dropped = 0;
    /// The time that messages spent in it, summed.
    double wait_s = 0;
  };
  std::map<std::string, Node> nodes;
  /// Named for their reader: "node", "node:1" where it has several inputs, and "output:0".
  std::map<std::string, Queue> queues;
};

/// A running pipeline. Any thread may call any method. It is used either whole or by ports.
class HR_API FlowGraph {
 public:
  /// Checks the wiring, and throws ModelError if it could stall or mispair.
  explicit FlowGraph(const std::vector<FlowOperator>& outputs, const FlowOptions& options = {});
  /// Finishes all that `feed` and `submit` accepted, unless an exception is on its way, which cancels it.
  /// Either way it waits for the calls in progress.
  ~FlowGraph();
  FlowGraph(FlowGraph&&) noexcept = default;
  FlowGraph& operator=(FlowGraph&&) = delete;

  /// Gives the function that a pipeline file names as "file.py:name" or "module:name".
  using PythonLoader = std::function<FunctionPp(const std::string& name, const std::filesystem::path& folder,
                                                const std::string& json_parameters)>;
  /// Reads a pipeline file. That runs the code which the file names.
  static FlowGraph load(const std::filesystem::path& path, const PythonLoader& python = {},
                        const std::filesystem::path& cache_dir = {},
                        const std::optional<std::string>& key = {});

  size_t input_count() const;
  size_t output_count() const;

  /// Starts the threads, builds stateful objects and consults the cache. The first feed does so if need be.
  void start();

  /// Takes one value per input, all or none, and gives their id. Waits while the flow is full.
  int64_t feed(Messages values, const FeedOptions& options = {});
  /// The next result of `feed`, in order, or nothing once the flow is closed and drained, or cancelled.
  std::optional<Result> fetch(Timeout timeout = {});

  /// For many callers that share the flow: takes one value per input, and gives a future of that message's
  /// results alone. It is done as soon as they are, whatever older messages do. Waits while the flow is full.
  ResultFuture submit(Messages values, SubmitOptions options = {});

  class HR_API Mapping;
  /// Feeds what `source` gives until it gives nothing, and gives the results of just those messages. `source`
  /// may block, so it is called on a thread of its own. Destroying the mapping waits for a call in progress.
  Mapping map(std::function<std::optional<Messages>()> source);
  /// The same over a range of values for one input, or of Messages, which is read on the calling thread. The
  /// range must outlive the mapping.
  template <class Range>
  requires requires(const Range& range) { range.begin(); }
  Mapping map(const Range& range);
  template <class Range>
  requires requires(const Range& range) { range.begin(); }
  void map(const Range&& range) = delete;

  class HR_API Input {
   public:
    /// The n-th value fed to an input has id n.
    int64_t feed(Message value, const FeedOptions& options = {}) const;
    void close() const;

   private:
    friend class FlowGraph;
    std::shared_ptr<flow::Frontend> frontend_;
    size_t index_ = 0;
  };
  class HR_API Output {
   public:
    std::optional<Result> fetch(Timeout timeout = {}) const;

   private:
    friend class FlowGraph;
    std::shared_ptr<flow::Frontend> frontend_;
    size_t index_ = 0;
  };
  Input input(size_t index) const;
  Output output(size_t index) const;

  /// Ends the stream. Everything accepted is finished, part-filled batches and windows too.
  void close();
  /// Stops now, wakes all who wait, and gives the number of ids left unanswered. It does not wait
  /// for calls in progress; `join` does.
  int64_t cancel();
  /// Whether the threads have ended, as they do after `cancel`, or after `close` once all is fetched.
  bool join(Timeout timeout = {});

  /// For event loops: calls `wake` once, when a feed or fetch that would wait may succeed, unless it
  /// has expired by then. It runs under the flow's lock, so it must only signal.
  void notify_once(std::weak_ptr<const std::function<void()>> wake);

  FlowStats stats() const;

 private:
  friend struct flow::Access;
  Mapping map_in_place(std::function<std::optional<Messages>()> source);

  std::shared_ptr<const flow::Wiring> wiring_;
  std::shared_ptr<flow::Frontend> frontend_;
};

/// The results of `FlowGraph::map`, as a range that can be read once. At the end of the source, batches
/// and its own windows are flushed and the flow stays usable. Dropped early, it skips what it has in flight.
class FlowGraph::Mapping {
 public:
  ~Mapping();
  Mapping(Mapping&&) noexcept;
  Mapping& operator=(Mapping&&) = delete;

  /// If the source throws, the results of what it gave before come first.
  std::optional<Result> next();

  struct Iterator {
    Mapping* mapping;
    std::optional<Result> current;
    Result& operator*() { return *current; }
    void operator++() { current = mapping->next(); }
    bool operator==(std::nullopt_t) const { return !current; }
  };
  Iterator begin() { return {this, next()}; }
  static std::nullopt_t end() { return std::nullopt; }

 private:
  friend struct flow::Access;
  struct State;
  explicit Mapping(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

template <class Range>
requires requires(const Range& range) { range.begin(); }
FlowGraph::Mapping FlowGraph::map(const Range& range) {
  return map_in_place([at = range.begin(), end = range.end()]() mutable -> std::optional<Messages> {
    if (at == end) return std::nullopt;
    std::optional<Messages> item;
    if constexpr (std::is_convertible_v<decltype(*at), const Messages&>) {
      item = *at;
    } else {
      item = Messages{Message::of(*at)};
    }
    ++at;
    return item;
  });
}

}  // namespace hr
