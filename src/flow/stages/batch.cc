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
#include "flow/stages/model_values.h"
#include "flow/stages/node_call.h"
#include "flow/stages/padding.h"
#include "flow/stages/processors.h"
#include "flow/stages/stacking.h"

namespace hr::flow {
namespace {

// One message of a batch.
struct Member {
  Work* work;
  size_t row;
  std::vector<Tensor> inputs;

  Tag& tag() const { return work->out.tags[row]; }
  std::span<Message> outputs() const { return work->out.at(row); }
  bool is_unwanted() const { return tag().is_unwanted(); }
  // How many rows it adds to the joined inputs.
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
  std::vector<double> rows_before(count + 1);
  std::vector<double> cost(count + 1, INFINITY);
  double total = 0;
  for (size_t i = 0; i < count; ++i) {
    rows_before[i + 1] = rows_before[i] + static_cast<double>(members[i].count());
    total += static_cast<double>(members[i].count() * members[i].width());
  }
  constexpr double kSizeOfSmallInput = 32;
  const double small_member = kSizeOfSmallInput * static_cast<double>(members[0].inputs.size());
  const double overhead = std::max(total / static_cast<double>(count), small_member);
  // The first `end` members cost `cost[end]` at best, and their last group then begins at `start[end]`.
  std::vector<size_t> start(count + 1);
  cost[0] = 0;
  for (size_t end = 1; end <= count; ++end) {
    const auto width = static_cast<double>(members[end - 1].width());
    for (size_t first = end - std::min(end, max_size); first < end; ++first) {
      const double candidate = cost[first] + overhead + (rows_before[end] - rows_before[first]) * width;
      if (candidate > cost[end]) continue;
      cost[end] = candidate;
      start[end] = first;
    }
  }
  std::vector<Group> groups;
  for (size_t end = count; end > 0; end = start[end])
    groups.insert(groups.begin(), members.subspan(start[end], end - start[end]));
  return groups;
}

// Gives the other members.
std::vector<Member> skip_unwanted(Group group) {
  std::vector<Member> wanted;
  for (const Member& member : group) {
    if (member.is_unwanted()) {
      member.tag().kind = Tag::kSkipped;
      ++member.work->counts.skipped;
    } else {
      wanted.push_back(member);
    }
  }
  return wanted;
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
  if (!dims || dims->empty()) return 0;
  return dims->front().size.value_or(0);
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
    Work* const only = &work;
    process_together({&only, 1}, context);
  }

  void process_together(std::span<Work* const> works, Context& context) override {
    with_call_scope(stage_, *works[0], context, [&] {
      MembersByKind kinds;
      for (Work* work : works) add_members(*work, kinds);
      run_all(kinds, context);
    });
  }

 private:
  // Members of one kind can be joined.
  using MembersByKind = std::map<Shape, std::vector<Member>>;

  void run_all(MembersByKind& kinds, Context& context) {
    std::vector<Group> groups;
    std::map<const Work*, size_t> last_group_of;
    for (auto& [kind, members] : kinds) {
      std::ranges::stable_sort(members, {}, &Member::width);
      for (const Group group : cheapest_groups(members, batch_.max_size)) {
        for (const Member& member : group) last_group_of[member.work] = groups.size();
        groups.push_back(group);
      }
    }
    for (size_t i = 0; i < groups.size(); ++i) {
      run_or_halve(groups[i], context);
      if (i + 1 == groups.size() || context.is_cancelled()) return;
      // A request whose rows have all run does not wait for the groups of others.
      for (const Member& member : groups[i]) {
        if (last_group_of[member.work] != i) continue;
        member.work->complete.store(member.work->out.size(), std::memory_order_release);
        context.send_complete_rows(*member.work);
      }
    }
  }

  bool can_hold_pad(DType dtype) const {
    // Zero stands for the empty string.
    if (dtype == DType::kString) return *batch_.pad == 0;
    return is_float(dtype) ? is_in_range(*batch_.pad, dtype)
                           : first_inexact(Tensor::scalar(*batch_.pad), dtype) < 0;
  }

  Tensor array_in(const Message& value, size_t input) const {
    if (input < stage_.model_inputs.size()) {
      const TensorSpec& spec = stage_.model_inputs[input];
      if (spec.dtype == DType::kString && !spec.key_dtype) return std::get<Tensor>(model_input(value, spec));
    }
    if (value.find<Tensor>() == nullptr)
      fail<InputError>(
          "a batch joins arrays; to get other messages as a list, give the node a CountBatch window");
    return value.tensor();
  }

  // Throws if the message cannot join a batch.
  Member admit(Work& work, size_t row) const {
    Member member = {&work, row, {}};
    for (const Message& value : work.in.at(row)) {
      const Tensor& input = member.inputs.emplace_back(array_in(value, member.inputs.size()));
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

  Shape kind_of(const Member& member) const {
    Shape kind;
    for (const Tensor& input : member.inputs) {
      kind.insert(kind.end(), {static_cast<int64_t>(input.dtype()), std::ssize(input.shape())});
      if (!batch_.pad) kind.insert(kind.end(), input.shape().begin() + 1, input.shape().end());
    }
    return kind;
  }

  // Gives each row its place in `work.out`, and makes a member of each that is to run.
  void add_members(Work& work, MembersByKind& kinds) const {
    const int depth = stage_.input_depth();
    for (size_t row = 0; row < work.in.size(); ++row) {
      work.out.add(std::move(work.in.tags[row]));
      Tag& tag = work.out.tags.back();
      tag.skip_if_unwanted(depth);
      if (!tag.has_value_at(depth)) {
        if (tag.is_message_at(depth)) ++work.counts.skipped;
        continue;
      }
      try {
        Member member = admit(work, row);
        std::vector<Member>& alike = kinds[kind_of(member)];
        alike.push_back(std::move(member));
      } catch (...) {
        fail_tag(tag, stage_);
        ++work.counts.failed;
      }
    }
  }

  // Whether the model takes only a full batch, so that the member has no answer alone.
  bool is_short_of_fixed_batch(const Member& member) const {
    return member.count() > 0 && member.count() < fixed_rows(stage_);
  }

  // Why joining might change a member's answer. A function is taken at its word.
  std::optional<std::string> find_obstacle(Group group) {
    if (hides_a_model_)
      return "the rows of a model inside a nested flow cannot be followed; batch the model's own node";
    const auto is_short = [this](const Member& member) { return is_short_of_fixed_batch(member); };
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

  bool may_pad(Group group) {
    if (!independence_ || !batch_.pad) return true;
    std::vector<std::vector<Tensor>> messages;
    for (const Member& member : group) {
      messages.push_back(member.inputs);
      if (!is_short_of_fixed_batch(member)) continue;
      for (Tensor& input : messages.back()) input = repeat_row(input, fixed_rows(stage_));
    }
    return padding_.allows(messages, joined_shapes(group), [&](const std::vector<Tensor>& tensors) {
      Messages inputs;
      Messages outputs(stage_.outputs);
      for (const Tensor& tensor : tensors) inputs.emplace_back(tensor.read_only());
      NodeCall(stage_, group[0].tag(), inputs, outputs).run(object_);
      std::vector<Tensor> results;
      for (const Message& output : outputs) results.push_back(output.tensor());
      return results;
    });
  }

  void explain_once(std::string_view what, std::string_view reason) {
    if (has_explained_) return;
    has_explained_ = true;
    log(LogLevel::kWarning, join("node ", quote(stage_.name), " runs ", what, " apart, because ", reason));
  }

  // Smaller groups, unless all may run together.
  std::vector<std::vector<Member>> keep_apart(Group group) {
    std::vector<std::vector<Member>> groups;
    if (group.size() == 1) return groups;
    if (const std::optional<std::string> obstacle = find_obstacle(group)) {
      explain_once("messages", *obstacle);
      for (const Member& member : group) groups.emplace_back(1, member);
    } else if (!may_pad(group)) {
      explain_once("messages of unequal shapes",
                   "its model cannot be shown to give the same answer with padding as without");
      std::map<Shape, std::vector<Member>> by_shape;
      for (const Member& member : group) by_shape[shapes_of_a_row(member)].push_back(member);
      for (auto& [shape, members] : by_shape) groups.push_back(std::move(members));
    }
    return groups;
  }

  // Halving finds the guilty members of a failed batch in few runs, and lets the others through.
  void run_or_halve(Group group, Context& context) {
    if (context.is_cancelled()) return;
    if (std::ranges::any_of(group, &Member::is_unwanted)) {
      const std::vector<Member> wanted = skip_unwanted(group);
      if (!wanted.empty()) run_or_halve(wanted, context);
      return;
    }
    size_t retry_size = (group.size() + 1) / 2;
    std::vector<std::vector<Member>> apart;
    try {
      apart = keep_apart(group);
      if (apart.empty()) {
        run(group);
        group[0].work->counts.processed += std::ssize(group);
        ++group[0].work->counts.batches;
        return;
      }
    } catch (const WrongRowCount&) {
      // A smaller batch might have the right count by chance, and mix its members.
      retry_size = 1;
      if (give_up(group)) return;
    } catch (...) {
      if (give_up(group)) return;
    }
    if (!apart.empty()) {
      for (const std::vector<Member>& members : apart) run_or_halve(members, context);
      return;
    }
    for (size_t first = 0; first < group.size(); first += retry_size)
      run_or_halve(group.subspan(first, std::min(retry_size, group.size() - first)), context);
  }

  // Called while handling the failure of `group`. Whether it is final.
  bool give_up(Group group) const {
    for (const Member& member : group) std::ranges::fill(member.outputs(), Message());
    if (group.size() > 1 && std::current_exception()) return false;
    ++group[0].work->counts.failed;
    fail_tag(group[0].tag(), stage_);
    return true;
  }

  // The call's own event names the first member, and each further member gets one of its own.
  static void record_members(Group group, trace::Event& call) {
    call.b = std::ssize(group);
    call.c = -1;
    trace::Event further = call;
    further.kind = trace::Kind::kMember;
    further.end = further.start;
    for (const Member& member : group.subspan(1)) {
      further.a = member.tag().id;
      trace::record(further);
    }
  }

  Messages joined_inputs(Group group) const {
    Messages inputs;
    for (size_t i = 0; i < group[0].inputs.size(); ++i) {
      std::vector<Tensor> parts;
      for (const Member& member : group) parts.push_back(member.inputs[i]);
      inputs.emplace_back(join_along(parts, 0, batch_.pad.value_or(0)).read_only());
    }
    return inputs;
  }

  void run(Group group) const {
    trace::Span span(trace::kNodes,
                     [&] { return stage_.site.event(trace::Kind::kNodeCall, "call", group[0].tag().id); });
    trace::Event* const event = span.event();
    if (event != nullptr) record_members(group, *event);
    const Messages inputs = joined_inputs(group);
    Messages outputs(stage_.outputs);
    const trace::Time joined = event != nullptr ? trace::now() : 0;
    NodeCall(stage_, group[0].tag(), inputs, outputs).run(object_);
    const trace::Time returned = event != nullptr ? trace::now() : 0;

    // A model's answer to one message is right whatever its shape.
    if (group.size() == 1 && (independence_ || hides_a_model_)) {
      std::ranges::move(outputs, group[0].outputs().begin());
    } else {
      split(outputs, group);
    }
    // The time that joining and splitting took.
    if (event != nullptr) event->c = (joined - event->start) + (trace::now() - returned);
  }

  void split(const Messages& outputs, Group group) const {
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
        const Shape shape = unpadded_shape(stage_, member.inputs, shapes, o, output.shape());
        member.outputs()[o] = cut_out(output, first, shape);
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
  /// It is a nested flow with a model inside.
  bool hides_a_model_ = false;
  bool has_explained_ = false;
};

}  // namespace

std::unique_ptr<Processor> make_batch_processor(const StageLayout& stage, void* object) {
  return std::make_unique<BatchProcessor>(stage, object);
}

}  // namespace hr::flow
