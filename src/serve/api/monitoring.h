// The server's page and its metrics.
#pragma once

#include "serve/exchange/messages.h"

namespace hr::serve {

/// The page without anything about the models, with the status 401. It asks its reader for the key.
Response locked_page();

}  // namespace hr::serve
