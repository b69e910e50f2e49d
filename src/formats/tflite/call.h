#pragma once

#include "formats/tflite/operator_context.h"

namespace hr::tflite {
using Call = OperatorContext;
}
