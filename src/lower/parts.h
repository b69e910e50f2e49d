#pragma once

#include "lower/common/shapes.h"
