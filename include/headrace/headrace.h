#pragma once

#include "headrace/error.h"
#include "headrace/flow.h"
#include "headrace/graph.h"
#include "headrace/interrupt.h"
#include "headrace/language_model.h"
#include "headrace/model.h"
#include "headrace/operator.h"
#include "headrace/profile.h"
#include "headrace/stream.h"
#include "headrace/tensor.h"
#include "headrace/trainer.h"
#include "headrace/variable.h"
