// Invisible batching.
#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "base/element.h"
#include "base/fail.h"
#include "base/log.h"
#include "base/shape.h"
#include "engine/inputs.h"
#include "engine/row_independence.h"
#include "flow/call.h"
#include "flow/padding.h"
#include "flow/stacking.h"

namespace hr::flow {
namespace {

struct Member {
  size_t row;
  std::vector<Tensor> inputs;

  int64_t count() const { return inputs[0].shape()[0]; }
  // The size of one of its rows.
  int64_t width() const {
    int64_t total = 0;
    for (const Tensor& input : inputs) total += product(input.shape(), 1, std::ssize(input.shape()));
    return total;
  }
};

// An output whose axis 0 is not the batch's.
struct WrongRowCount : InputError {
  using InputError::InputError;
};

using Group = std::span<const Member>;

// Cuts members, which are sorted by width, into the groups that cost least. A group costs its padded
// size, and on top as much as an average member, or a small one, for the run itself.
std::vector<Group> cheapest_groups(Group members, size_t max_size) {
  const size_t count = members.size();
  std::vector<double> rows_before(count + 1), cost(count + 1, INFINITY);
  double total = 0;
  for (size_t i = 0; i < count; ++i) {
    rows_before[i + 1] = rows_before[i] + static_cast<double>(members[i].count());
    total += static_cast<double>(members[i].count() * members[i].width());
  }
  const double overhead =
      std::max(total / static_cast<double>(count), 32.0 * static_cast<double>(members[0].inputs.size()));
  std::vector<size_t> start(count + 1);
  cost[0] = 0;
  for (size_t end = 1; end <= count; ++end) {
    const auto width = static_cast<double>(members[end - 1].width());
    for (size_t first = end - std::min(end, max_size); first < end; ++first) {
      const double candidate = cost[first] + overhead + (rows_before[end] - rows_before[first]) * width;
      if (candidate <= cost[end]) cost[end] = candidate, start[end] = first;
    }
  }
  std::vector<Group> groups;
  for (size_t end = count; end > 0; end = start[end])
    groups.insert(groups.begin(), members.subspan(start[end], end - start[end]));
  return groups;
}

// Of the inputs, once they are joined.
std::vector<Shape> joined_shapes(Group group) {
  std::vector<Shape> shapes;
  for (const Tensor& input : group[0].inputs) shapes.emplace_back(input.shape().size());
  for (const Member& member : group) {
    for (size_t i = 0; i < shapes.size(); ++i) {
      shapes[i][0] += member.count();
      for (size_t axis = 1; axis < shapes[i].size(); ++axis)
        shapes[i][axis] = std::max(shapes[i][axis], member.inputs[i].shape()[axis]);
    }
  }
  return shapes;
}

Shape shapes_of_a_row(const Member& member) {
  Shape sizes;
  for (const Tensor& input : member.inputs)
    sizes.insert(sizes.end(), input.shape().begin() + 1, input.shape().end());
  return sizes;
}

bool has_a_model(const Layout& layout) {
  return std::ranges::any_of(layout.stages, [](const StageLayout& stage) {
    const auto* nested = std::get_if<WholeFlow>(&stage.task);
    return std::holds_alternative<Model>(stage.task) || (nested != nullptr && has_a_model(*nested->layout));
  });
}

// The size that a model declares for axis 0, or else 0.
int64_t fixed_rows(const StageLayout& stage) {
  if (stage.model_inputs.empty()) return 0;
  const std::optional<std::vector<Dim>>& dims = stage.model_inputs[0].shape;
  return dims && !dims->empty() ? dims->front().size.value_or(0) : 0;
}

// Its first row, `rows` times.
Tensor repeat_row(const Tensor& input, int64_t rows) {
  Shape shape = input.shape();
  shape[0] = 1;
  const std::vector<Tensor> copies(rows, cut_out(input, 0, shape));
  return join_along(copies, 0, 0);
}

class BatchProcessor final : public Processor {
 public:
  BatchProcessor(const StageLayout& stage, void* object)
      : stage_(stage), batch_(*stage.batch), object_(object), padding_(stage) {
    if (const auto* model = std::get_if<Model>(&stage.task)) independence_.emplace(*model);
    if (const auto* nested = std::get_if<WholeFlow>(&stage.task))
      hides_a_model_ = has_a_model(*nested->layout);
  }

  void process(Work& work, Context& context) override {
    for (Tag& tag : work.in.tags) work.out.add(std::move(tag));
    with_call_scope(stage_, [&] {
      for (auto& [kind, members] : sort_by_kind(work)) {
        std::ranges::stable_sort(members, {}, &Member::width);
        for (const Group group : cheapest_groups(members, batch_.max_size))
          run_or_halve(group, work, context);
      }
    });
  }

 private:
  bool can_hold_pad(DType dtype) const {
    return is_float(dtype) ? is_in_range(*batch_.pad, dtype)
                           : first_inexact(Tensor::scalar(*batch_.pad), dtype) < 0;
  }

  Member admit(size_t row, std::span<const Message> values) const {
    Member member = {row, {}};
    for (const Message& value : values) {
      if (value.find<Tensor>() == nullptr)
        fail<InputError>(
            "a batch joins arrays; to get other messages as a list, give the node a CountBatch window");
      const Tensor& input = member.inputs.emplace_back(value.tensor());
      if (input.shape().empty() || input.shape()[0] != member.count()) {
        fail<InputError>(
            "a batch is joined along axis 0, so all inputs need that axis at one size, but input ",
            member.inputs.size() - 1, " has shape ", input.shape());
      }
      if (batch_.pad && !can_hold_pad(input.dtype())) {
        fail<InputError>("the batch pads with ", *batch_.pad, ", which ", input.dtype(), " cannot hold");
      }
    }
    return member;
  }

  // Members of one kind can be joined.
  std::map<Shape, std::vector<Member>> sort_by_kind(Work& work) const {
    std::map<Shape, std::vector<Member>> kinds;
    const int depth = stage_.input_depth();
    for (size_t row = 0; row < work.out.size(); ++row) {
      Tag& tag = work.out.tags[row];
      tag.skip_if_unwanted(depth);
      if (!tag.has_value_at(depth)) {
        work.counts.skipped += tag.is_message_at(depth) ? 1 : 0;
        continue;
      }
      try {
        Member member = admit(row, work.in.at(row));
        Shape kind;
        for (const Tensor& input : member.inputs) {
          kind.insert(kind.end(), {static_cast<int64_t>(input.dtype()), std::ssize(input.shape())});
          if (!batch_.pad) kind.insert(kind.end(), input.shape().begin() + 1, input.shape().end());
        }
        kinds[kind].push_back(std::move(member));
      } catch (...) {
        fail_tag(tag, stage_);
        ++work.counts.failed;
      }
    }
    return kinds;
  }

  // Whether the model takes only a full batch, so that the member has no answer alone.
  bool needs_company(const Member& member) const {
    return member.count() > 0 && member.count() < fixed_rows(stage_);
  }

  // Why joining might change a member's answer. A function is taken at its word.
  std::optional<std::string> find_obstacle(Group group) {
    if (hides_a_model_)
      return "the rows of a model inside a nested flow cannot be followed; batch the model's own node";
    const auto is_short = [this](const Member& member) { return needs_company(member); };
    if (!independence_ || std::ranges::any_of(group, is_short)) return std::nullopt;
    std::vector<Shape> shapes = joined_shapes(group);
    std::set<int64_t> counts = {shapes[0][0]};
    for (const Member& member : group) counts.insert(member.count());
    for (const int64_t rows : counts) {
      for (Shape& shape : shapes) shape[0] = rows;
      if (std::optional<std::string> obstacle = independence_->find_obstacle(shapes)) return obstacle;
    }
    return std::nullopt;
  }

  bool may_pad(Group group, Work& work) {
    if (!independence_ || !batch_.pad) return true;
    std::vector<std::vector<Tensor>> messages;
    for (const Member& member : group) {
      messages.push_back(member.inputs);
      if (!needs_company(member)) continue;
      for (Tensor& input : messages.back()) input = repeat_row(input, fixed_rows(stage_));
    }
    return padding_.allows(messages, joined_shapes(group), [&](const std::vector<Tensor>& tensors) {
      Messages inputs, outputs(stage_.outputs);
      for (const Tensor& tensor : tensors) inputs.emplace_back(tensor.read_only());
      Call(stage_, work.out.tags[group[0].row], inputs, outputs).run(object_);
      std::vector<Tensor> results;
      for (const Message& output : outputs) results.push_back(output.tensor());
      return results;
    });
  }

  void explain_once(std::string_view what, std::string_view reason) {
    if (!std::exchange(has_explained_, true))
      log(LogLevel::kWarning, join("node ", quote(stage_.name), " runs ", what, " apart, because ", reason));
  }

  // Smaller groups, unless all may run together.
  std::vector<std::vector<Member>> keep_apart(Group group, Work& work) {
    std::vector<std::vector<Member>> groups;
    if (group.size() == 1) return groups;
    if (const std::optional<std::string> obstacle = find_obstacle(group)) {
      explain_once("messages", *obstacle);
      for (const Member& member : group) groups.emplace_back(1, member);
    } else if (!may_pad(group, work)) {
      explain_once("messages of unequal shapes",
                   "its model cannot be shown to give the same answer with padding as without");
      std::map<Shape, std::vector<Member>> by_shape;
      for (const Member& member : group) by_shape[shapes_of_a_row(member)].push_back(member);
      for (auto& [shape, members] : by_shape) groups.push_back(std::move(members));
    }
    return groups;
  }

  // Halving finds the guilty members of a failed batch in few runs, and lets the others through.
  void run_or_halve(Group group, Work& work, Context& context) {
    if (context.is_cancelled()) return;
    size_t step = (group.size() + 1) / 2;
    std::vector<std::vector<Member>> smaller;
    try {
      smaller = keep_apart(group, work);
      if (smaller.empty()) {
        run(group, work);
        work.counts.processed += std::ssize(group);
        return;
      }
    } catch (const std::exception& error) {
      // A smaller batch might have the right count by chance, and mix its members.
      if (dynamic_cast<const WrongRowCount*>(&error) != nullptr) step = 1;
      if (give_up(group, work)) return;
    } catch (...) {
      if (give_up(group, work)) return;
    }
    for (const std::vector<Member>& members : smaller) run_or_halve(members, work, context);
    for (size_t first = 0; smaller.empty() && first < group.size(); first += step)
      run_or_halve(group.subspan(first, std::min(step, group.size() - first)), work, context);
  }

  // Called while handling the failure of `group`. Whether it is final.
  bool give_up(Group group, Work& work) const {
    for (const Member& member : group) std::ranges::fill(work.out.at(member.row), Message());
    if (group.size() > 1 && std::current_exception()) return false;
    ++work.counts.failed;
    fail_tag(work.out.tags[group[0].row], stage_);
    return true;
  }

  void record_members(Group group, const Work& work, trace::Event call) const {
    call.kind = trace::Kind::kMember, call.end = call.start;
    for (const Member& member : group.subspan(1)) call.a = work.out.tags[member.row].id, trace::record(call);
  }

  void run(Group group, Work& work) const {
    trace::Span span(trace::kNodes, [&] {
      return stage_.site.event(trace::Kind::kNodeCall, "call", work.out.tags[group[0].row].id);
    });
    trace::Event* const event = span.event();
    if (event != nullptr) event->b = std::ssize(group), event->c = -1, record_members(group, work, *event);
    Messages inputs, outputs(stage_.outputs);
    for (size_t i = 0; i < group[0].inputs.size(); ++i) {
      std::vector<Tensor> parts;
      for (const Member& member : group) parts.push_back(member.inputs[i]);
      inputs.emplace_back(join_along(parts, 0, batch_.pad.value_or(0)).read_only());
    }
    const trace::Time joined = event != nullptr ? trace::now() : 0;
    Call(stage_, work.out.tags[group[0].row], inputs, outputs).run(object_);
    const trace::Time returned = event != nullptr ? trace::now() : 0;

    // A model's answer to one message is right whatever its shape.
    if (group.size() == 1 && (independence_ || hides_a_model_)) {
      std::ranges::move(outputs, work.out.at(group[0].row).begin());
    } else {
      split(outputs, group, work);
    }
    if (event != nullptr) event->c = joined - event->start + trace::now() - returned;
  }

  void split(const Messages& outputs, Group group, Work& work) const {
    const std::vector<Shape> shapes = joined_shapes(group);
    const int64_t rows = shapes[0][0];
    for (size_t o = 0; o < outputs.size(); ++o) {
      if (outputs[o].empty()) {
        // Which member was meant cannot be told from a batch.
        if (group.size() > 1) fail<InputError>("a batch was filtered out");
        continue;
      }
      const Tensor& output = outputs[o].tensor();
      if (output.shape().empty() || output.shape()[0] != rows) {
        fail<WrongRowCount>("a batch is split along axis 0, so output ", o, " needs ", count_of(rows, "row"),
                            ", but has shape ", output.shape());
      }
      int64_t first = 0;
      for (const Member& member : group) {
        work.out.at(member.row)[o] =
            cut_out(output, first, own_shape(stage_, member.inputs, shapes, o, output.shape()));
        first += member.count();
      }
    }
  }

  const StageLayout& stage_;
  const Batch& batch_;
  void* object_;
  /// Only for a model.
  std::optional<RowIndependence> independence_;
  PaddingTrial padding_;
  bool hides_a_model_ = false, has_explained_ = false;
};

}  // namespace

std::unique_ptr<Processor> make_batch_processor(const StageLayout& stage, void* object) {
  return std::make_unique<BatchProcessor>(stage, object);
}

}  // namespace hr::flow
