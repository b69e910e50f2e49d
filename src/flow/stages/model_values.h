// Messages as a model's inputs, and its outputs as messages.
#pragma once

#include "headrace/message.h"

namespace hr::flow {

/// An input of strings also takes a text, which gets axes of size 1, or lists of texts. A map also takes
/// JSON text. Throws InputError.
Datum model_input(const Message& message, const TensorSpec& spec);
/// A sequence of tensors becomes a list, and an empty optional emits nothing.
Message model_output(const Datum& output);

}  // namespace hr::flow
