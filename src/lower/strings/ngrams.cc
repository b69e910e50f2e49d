// TfIdfVectorizer, which counts n-grams of integers or of strings.
#include <algorithm>
#include <string>
#include <unordered_map>
#include <utility>

#include "base/dtype_traits.h"
#include "base/element.h"
#include "base/fail.h"
#include "base/interrupt.h"
#include "lower/common/literals.h"
#include "lower/host/host_call.h"
#include "lower/lowering.h"

namespace hr::lower {
namespace {

// The n-grams are a trie, so a search ends at the first token that none of them goes on with.
class NgramCounter {
 public:
  NgramCounter(const NodeView& node, StringTable& strings)
      : min_length_(node.count("min_gram_length")),
        max_length_(node.count("max_gram_length")),
        max_skip_(node.integer("max_skip_count")),
        mode_(node.choice("mode", {"TF", "IDF", "TFIDF"})) {
    if (max_skip_ < 0) fail<ModelError>("max_skip_count is ", max_skip_, ", but cannot be negative");
    const Tensor pool = only_list(node, "pool", strings);
    has_strings = is_string(pool.dtype());
    read_pool(node, convert(pool, DType::kInt64).values<int64_t>());
  }

  void count(std::span<const int64_t> tokens, std::span<float> row) const {
    const int64_t max_stride = std::min(max_skip_, std::ssize(tokens)) + 1;
    const bool only_marks = mode_ == "IDF";
    for (int64_t first = 0; first < std::ssize(tokens); ++first) {
      for (int64_t stride = 1; stride <= max_stride; ++stride) {
        int64_t prefix = kNoPrefix;
        for (int64_t length = 1; length <= max_length_; ++length) {
          poll_after(16);
          const int64_t place = first + (length - 1) * stride;
          const auto found = place < std::ssize(tokens) ? steps_.find({prefix, tokens[place]}) : steps_.end();
          if (found == steps_.end()) break;
          const Ngram& ngram = found->second;
          prefix = ngram.number;
          // A single token is the same at every stride, and counts once.
          if (ngram.column < 0 || length < min_length_ || (length == 1 && stride > 1)) continue;
          row[ngram.column] = only_marks ? ngram.weight : row[ngram.column] + ngram.weight;
        }
      }
    }
  }

  bool has_strings = false;
  int64_t columns = 0;

 private:
  static constexpr int64_t kNoPrefix = -1;

  struct Ngram {
    int64_t number;
    /// -1 if it is only the start of longer ones.
    int64_t column = -1;
    float weight = 1;
  };

  // The number of a prefix, and the token after it.
  using Step = std::pair<int64_t, int64_t>;
  struct StepHash {
    size_t operator()(const Step& step) const { return step.first * 0x9E3779B97F4A7C15U + step.second; }
  };

  Ngram& add(std::span<const int64_t> tokens) {
    Ngram* ngram = nullptr;
    for (const int64_t token : tokens) {
      poll_after(64);
      const Step step = {ngram != nullptr ? ngram->number : kNoPrefix, token};
      ngram = &steps_.try_emplace(step, Ngram{std::ssize(steps_)}).first->second;
    }
    return *ngram;
  }

  // The pool holds all 1-grams, then all 2-grams, and so on. `ngram_counts` says where each size starts.
  void read_pool(const NodeView& node, std::span<const int64_t> pool) {
    const std::span<const int64_t> starts = node.items<int64_t>("ngram_counts");
    const std::span<const int64_t> places = node.items<int64_t>("ngram_indexes");
    const std::span<const double> weights = node.items<double>("weights");
    if (!weights.empty() && weights.size() != places.size())
      fail<ModelError>("it has ", count_of(weights.size(), "weight"), " for ",
                       count_of(places.size(), "n-gram"));
    size_t count = 0;
    for (int64_t n = 1; n <= std::ssize(starts); ++n) {
      const int64_t end =
          n < std::ssize(starts) ? std::clamp<int64_t>(starts[n], 0, std::ssize(pool)) : std::ssize(pool);
      for (int64_t first = std::clamp<int64_t>(starts[n - 1], 0, end); first + n <= end; first += n) {
        if (count == places.size() || places[count] < 0)
          fail<ModelError>("ngram_indexes does not place every n-gram of the pool");
        Ngram& ngram = add(pool.subspan(first, n));
        ngram.column = places[count];
        if (mode_ != "TF" && !weights.empty()) ngram.weight = static_cast<float>(weights[count]);
        ++count;
      }
    }
    if (steps_.empty()) fail<ModelError>("its pool is empty");
    columns = std::min(std::ranges::max(places), kMaxElements) + 1;
  }

  int64_t min_length_;
  int64_t max_length_;
  int64_t max_skip_;
  std::string mode_;
  std::unordered_map<Step, Ngram, StepHash> steps_;
};

Data tf_idf_vectorizer(HostCall& call) {
  const auto& counter = call.prepared<NgramCounter>();
  const Tensor& x = call.tensor(0);
  if (is_string(x.dtype()) != counter.has_strings)
    fail<ModelError>("its pool holds ", counter.has_strings ? "strings" : "integers", ", but its input is ",
                     x.dtype());
  const Tensor wide = convert(x, DType::kInt64);
  const std::span<const int64_t> tokens = wide.values<int64_t>();
  Shape shape = x.shape().empty() ? Shape{1} : x.shape();
  const int64_t length = std::exchange(shape.back(), counter.columns);
  Tensor result = Tensor::zeros(DType::kFloat32, shape);
  const std::span<float> counts = result.mutable_values<float>();
  for (int64_t row = 0; row * length < std::ssize(tokens); ++row)
    counter.count(tokens.subspan(row * length, length),
                  counts.subspan(row * counter.columns, counter.columns));
  return {result};
}

}  // namespace

std::span<const Lowering> ngram_lowerings() {
  static constexpr Lowering kTable[] = {
      {.op = "TfIdfVectorizer",
       .since = 9,
       .code = tf_idf_vectorizer,
       .attributes =
           "max_gram_length:int max_skip_count:int min_gram_length:int mode:string "
           "ngram_counts:ints ngram_indexes:ints pool_int64s:ints pool_strings:strings weights:floats",
       .is_foldable = true,
       .prepare = prepare_as<NgramCounter>},
  };
  return kTable;
}

}  // namespace hr::lower
