// Turns the parts of one message back into one message: the list of them.
#include <utility>

#include "flow/processor.h"

namespace hr::flow {
namespace {

class GatherProcessor final : public Processor {
 public:
  explicit GatherProcessor(const StageLayout& stage) : depth_(stage.input_depth()) {}

  void process(Work& work, Context&) override {
    for (size_t row = 0; row < work.in.size(); ++row) {
      Tag& tag = work.in.tags[row];
      if (tag.is_control() || tag.depth < depth_ - 1) {
        work.out.add(std::move(tag));
      } else if (tag.depth < depth_) {
        finish(std::move(tag), work.out);
      } else if (tag.kind == Tag::kValue) {
        parts_.push_back(std::move(work.in.at(row)[0]));
      } else if (tag.kind == Tag::kFailed && !error_) {
        error_ = tag.details().error;
      }
    }
  }

 private:
  void finish(Tag whole, Rows& out) {
    if (error_) whole.set_error(*std::exchange(error_, std::nullopt));
    whole.had_parts = false;
    Messages parts = std::exchange(parts_, {});
    const bool has_value = whole.kind == Tag::kValue;
    out.add(std::move(whole))[0] = has_value ? Message::of(std::move(parts)) : Message();
  }

  int depth_;
  Messages parts_;
  std::optional<NodeError> error_;
};

}  // namespace

std::unique_ptr<Processor> make_gather_processor(const StageLayout& stage) {
  return std::make_unique<GatherProcessor>(stage);
}

}  // namespace hr::flow
