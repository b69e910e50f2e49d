#include "cli/command.h"

int main(int argc, char** argv) { return hr::cli::run_command({argv + 1, argv + argc}, {}); }
