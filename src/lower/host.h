#pragma once

#include "lower/host/host_call.h"
