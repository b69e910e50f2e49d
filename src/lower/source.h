#pragma once

#include "lower/driver/source.h"
