#pragma once

#include "lower/driver/stage.h"
