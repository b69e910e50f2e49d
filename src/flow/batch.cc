// Invisible batching.
#include <algorithm>
#include <cmath>
#include <map>

#include "base/element.h"
#include "base/fail.h"
#include "base/shape.h"
#include "flow/call.h"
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

class BatchProcessor final : public Processor {
 public:
  BatchProcessor(const StageLayout& stage, void* object)
      : stage_(stage), batch_(*stage.batch), object_(object) {}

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
      if (batch_.pad && !is_float(input.dtype()) &&
          first_inexact(Tensor::scalar(*batch_.pad), input.dtype()) >= 0) {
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

  // Halving finds the guilty members of a failed batch in few runs, and lets the others through.
  void run_or_halve(Group group, Work& work, Context& context) const {
    if (context.is_cancelled()) return;
    size_t step = (group.size() + 1) / 2;
    try {
      run(group, work);
      work.counts.processed += std::ssize(group);
      return;
    } catch (const std::exception& error) {
      // A smaller batch might have the right count by chance, and mix its members.
      if (dynamic_cast<const WrongRowCount*>(&error) != nullptr) step = 1;
      if (give_up(group, work)) return;
    } catch (...) {
      if (give_up(group, work)) return;
    }
    for (size_t first = 0; first < group.size(); first += step)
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
      inputs.emplace_back(join_along(parts, 0, batch_.pad.value_or(0)));
    }
    const trace::Time joined = event != nullptr ? trace::now() : 0;
    Call(stage_, work.out.tags[group[0].row], inputs, outputs).run(object_);
    const trace::Time returned = event != nullptr ? trace::now() : 0;

    const int64_t rows = inputs[0].tensor().shape()[0];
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
        work.out.at(member.row)[o] = cut_out(output, first, own_shape(member, inputs, o, output.shape()));
        first += member.count();
      }
    }
    if (event != nullptr) event->c = joined - event->start + trace::now() - returned;
  }

  // A model's output axis is cut back if it bears the name of an input axis that was padded.
  Shape own_shape(const Member& member, const Messages& joined, size_t output, Shape shape) const {
    shape[0] = member.count();
    const auto* model = std::get_if<Model>(&stage_.task);
    if (model == nullptr || !model->outputs()[output].shape) return shape;
    const std::vector<Dim>& declared = *model->outputs()[output].shape;
    for (size_t i = 0; i < joined.size(); ++i) {
      const std::optional<std::vector<Dim>>& dims = stage_.model_inputs[i].shape;
      for (size_t from = 1; dims && from < dims->size(); ++from) {
        for (size_t axis = 1; axis < std::min(shape.size(), declared.size()); ++axis) {
          const bool is_same = !declared[axis].name.empty() && declared[axis].name == (*dims)[from].name;
          if (is_same && shape[axis] == joined[i].tensor().shape()[from])
            shape[axis] = member.inputs[i].shape()[from];
        }
      }
    }
    return shape;
  }

  const StageLayout& stage_;
  const Batch& batch_;
  void* object_;
};

}  // namespace

std::unique_ptr<Processor> make_batch_processor(const StageLayout& stage, void* object) {
  return std::make_unique<BatchProcessor>(stage, object);
}

}  // namespace hr::flow
