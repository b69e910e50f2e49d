// Lends Jinja and llguidance to the library.
#pragma once

#include "headrace/language_model.h"

namespace hr::python {

TextTools python_text_tools();

}  // namespace hr::python
