#pragma once

#include "lower/driver/unroll.h"
