#pragma once

// Everything without this mark is hidden, so the library cannot clash with its host's dependencies.
#define HR_API __attribute__((visibility("default")))
