// Turns the parts of one message back into one message: the list of them.
#include <map>
#include <utility>

#include "flow/stages/processors.h"

namespace hr::flow {
namespace {

class GatherProcessor final : public Processor {
 public:
  explicit GatherProcessor(const StageLayout& stage) : depth_(stage.input_depth()) {}

  void process(Work& work, Context&) override {
    Gathered& gathered = by_lane_[work.request];
    for (size_t row = 0; row < work.in.size(); ++row) {
      Tag& tag = work.in.tags[row];
      if (tag.is_control() || tag.depth < depth_ - 1) {
        work.out.add(std::move(tag));
      } else if (tag.depth < depth_) {
        emit(std::move(tag), std::exchange(gathered, {}), work.out);
      } else if (tag.kind == Tag::kValue) {
        gathered.parts.push_back(std::move(work.in.at(row)[0]));
      } else if (tag.kind == Tag::kFailed && !gathered.error) {
        gathered.error = tag.details().error;
      }
    }
    if (work.request != nullptr && gathered.parts.empty() && !gathered.error) by_lane_.erase(work.request);
  }

 private:
  struct Gathered {
    Messages parts;
    /// Of the first part that failed.
    std::optional<NodeError> error;
  };

  static void emit(Tag whole, Gathered gathered, Rows& out) {
    if (gathered.error) whole.set_error(std::move(*gathered.error));
    whole.had_parts = false;
    const bool has_value = whole.kind == Tag::kValue;
    out.add(std::move(whole))[0] = has_value ? Message::of(std::move(gathered.parts)) : Message();
  }

  const int depth_;
  /// By Work::request. Within a lane, the parts of two messages never mix.
  std::map<const Caller*, Gathered> by_lane_;
};

}  // namespace

std::unique_ptr<Processor> make_gather_processor(const StageLayout& stage) {
  return std::make_unique<GatherProcessor>(stage);
}

}  // namespace hr::flow
