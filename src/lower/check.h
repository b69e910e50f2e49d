#pragma once

#include "lower/driver/check.h"
