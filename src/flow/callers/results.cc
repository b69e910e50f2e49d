#include "flow/callers/results.h"

#include <algorithm>
#include <iterator>

#include "flow/layout/wiring.h"

namespace hr {

const Messages& Result::values() const {
  if (error) throw NodeError(*error);
  return values_;
}

bool flow::is_result(const Tag& tag, const Join& outputs) {
  if (tag.is_control()) return false;
  // The tag that follows a message's parts is news only if there were none, or if their generator failed.
  const auto is_deeper = [&](const Queue* queue) { return queue->inlet().depth > tag.depth; };
  return !tag.had_parts || tag.kind == Tag::kFailed || std::ranges::none_of(outputs.queues(), is_deeper);
}

Result flow::to_result(Rows& rows, size_t row) {
  const Tag& tag = rows.tags[row];
  const Details& details = tag.details();
  const std::span<Message> values = rows.at(row);
  Result result;
  result.id = tag.id;
  result.ids = details.members.empty() ? std::vector{tag.id} : details.members;
  result.path = details.path;
  result.header = details.header;
  if (tag.kind == Tag::kFailed) result.error = details.error;
  result.skipped = !result.error && all_empty(values);
  Access::values_of(result).assign(std::make_move_iterator(values.begin()),
                                   std::make_move_iterator(values.end()));
  return result;
}

}  // namespace hr
