// Functions, generators and models, one message at a time.
#include "flow/stages/node_call.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/fail.h"
#include "engine/engine.h"
#include "flow/stages/model_values.h"
#include "flow/stages/processors.h"

namespace hr::flow {

void fail_tag(Tag& tag, const StageLayout& stage) {
  // A thread that is being ended unwinds with a foreign exception, which must not be swallowed.
  if (!std::current_exception()) throw;
  tag.set_error(NodeError(stage.name, tag.id, std::current_exception()));
}

void with_call_scope(const StageLayout& stage, Work& work, Context& context,
                     const InterruptScope::Action& calls) {
  if (stage.needs_interpreter()) {
    context.run_in_interpreter(work, stage.function()->around_calls, calls);
  } else {
    calls();
  }
}

void NodeCall::run_model() {
  const auto& model = std::get<Model>(stage_.task);
  std::vector<Datum> data;
  data.reserve(inputs_.size());
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const TensorSpec& spec = stage_.model_inputs[i];
    try {
      data.push_back(model_input(inputs_[i], spec));
    } catch (const Error&) {
      rethrow_at(join("input ", quote(spec.name)));
    }
  }
  const RunRequest request = {.inputs = std::move(data), .stays_on_device = &stage_.stays_on_device};
  std::ranges::transform(Engine::of(model).run(request), outputs_.begin(), model_output);
}

void NodeCall::set_header(Header header) {
  if (stage_.batch)
    fail<InputError>("a batched function serves several messages at once, so it cannot set a header");
  tag_.edit().header = std::move(header);
}

void NodeCall::check_count(std::span<const Message> outputs) const {
  if (outputs.size() == stage_.outputs) return;
  fail<InputError>("the function gave ", count_of(outputs.size(), "value"), ", but its node has ",
                   count_of(stage_.outputs, "output"), "; set `outputs` on the FlowNode");
}

void NodeCall::emit_all(std::span<Message> outputs) {
  check_count(outputs);
  if (has_emitted_) fail<InputError>("the function emitted twice; make it with FunctionPp::generator");
  has_emitted_ = true;
  std::ranges::move(outputs, outputs_.begin());
}

namespace {

void stop_if_unwanted(const Tag& tag) {
  if (tag.is_unwanted()) fail<Error>("nobody waits for the results of this message any more");
}

class GeneratorCall final : public NodeCall {
 public:
  GeneratorCall(const StageLayout& stage, Tag& tag, std::span<const Message> inputs, Work& work,
                Context& context)
      : NodeCall(stage, tag, inputs, {}), work_(work), context_(context) {}

  void emit_all(std::span<Message> outputs) override {
    check_count(outputs);
    if (all_empty(outputs)) return;
    stop_if_unwanted(tag_);
    Tag part = {.id = tag_.id,
                .depth = static_cast<uint8_t>(tag_.depth + 1),
                .caller = tag_.caller,
                .shared = tag_.shared};
    part.edit().path.push_back(parts_);
    ++parts_;
    const trace::Span span(trace::kNodes,
                           [&] { return stage_.site.event(trace::Kind::kBlocked, "send part", tag_.id); });
    context_.send_part(work_, std::move(part), outputs);
    tag_.had_parts = true;
  }

 private:
  Work& work_;
  Context& context_;
  int64_t parts_ = 0;
};

class CallProcessor final : public Processor {
 public:
  CallProcessor(const StageLayout& stage, void* object)
      : stage_(stage),
        object_(object),
        depth_(stage.input_depth()),
        generates_(stage.generates()),
        runs_model_(stage.local_model() != nullptr) {}

  void process(Work& work, Context& context) override {
    with_call_scope(stage_, work, context, [&] {
      for (size_t row = 0; row < work.in.size() && !context.is_cancelled(); ++row) {
        if (generates_) {
          generate(work, row, context);
        } else {
          call(work, row);
        }
      }
    });
  }

 private:
  // Whether the call went through. The tag records why not.
  bool attempt(NodeCall& call, Tag& tag, FlowStats::Node& counts) const {
    tag.skip_if_unwanted(depth_);
    if (!tag.has_value_at(depth_)) {
      if (tag.is_message_at(depth_)) ++counts.skipped;
      return false;
    }
    const trace::Span span = stage_.site.call_span(tag.id);
    try {
      // A model may loop for ever, and unlike a function it can be stopped without harm.
      std::optional<InterruptScope> scope;
      if (runs_model_) scope.emplace([&tag] { stop_if_unwanted(tag); });
      call.run(object_);
      ++counts.processed;
      return true;
    } catch (...) {
      fail_tag(tag, stage_);
      // Stopping a generator or a model whose caller has left is no failure.
      if ((generates_ || runs_model_) && tag.is_unwanted()) {
        ++counts.skipped;
      } else {
        ++counts.failed;
      }
      return false;
    }
  }

  void call(Work& work, size_t row) const {
    const std::span<Message> inputs = work.in.at(row);
    const std::span<Message> outputs = work.out.add(std::move(work.in.tags[row]));
    Tag& tag = work.out.tags.back();
    NodeCall current(stage_, tag, inputs, outputs);
    if (!attempt(current, tag, work.counts)) std::ranges::fill(outputs, Message());
    for (Message& input : inputs) input = {};
    work.complete.store(work.out.size(), std::memory_order_release);
  }

  // The input's own tag follows its parts, and so ends them.
  void generate(Work& work, size_t row, Context& context) const {
    Tag& tag = work.in.tags[row];
    GeneratorCall current(stage_, tag, work.in.at(row), work, context);
    attempt(current, tag, work.counts);
    try {
      context.send_part(work, std::move(tag), {});
    } catch (const Error&) {
      HR_ASSERT(context.is_cancelled());
    }
  }

  const StageLayout& stage_;
  void* object_;
  int depth_;
  bool generates_;
  bool runs_model_;
};

}  // namespace

std::unique_ptr<Processor> make_call_processor(const StageLayout& stage, void* object) {
  return std::make_unique<CallProcessor>(stage, object);
}

}  // namespace hr::flow
