// Messages as a function sees them. Exported for headrace.dataflow, and not public.
#pragma once

#include <memory>

#include "compat/stages/envelope.h"
#include "flow_func/flow_msg.h"

namespace hr::compat {

HR_API std::shared_ptr<FlowFunc::FlowMsg> to_function_message(Envelope envelope);
/// Throws InputError unless `message` came from the function above.
HR_API Envelope from_function_message(const FlowFunc::FlowMsg& message);

}  // namespace hr::compat
