#pragma once

#include <string>

#include "serve/exchange/commons.h"
#include "serve/models/catalogue.h"

namespace hr::serve {

/// In Prometheus's text format. Only the loop may ask.
std::string write_metrics(const Catalogue& catalogue, const Commons& commons);

}  // namespace hr::serve
