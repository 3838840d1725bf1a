// A progress bar on stderr.
#pragma once

#include <cstdint>
#include <string_view>

#include "client/cpp/connect_options.h"

namespace kiln::client {

// Replaces the terminal's last line. `total` is 0 if it is not known.
void DrawBar(std::string_view doing, uint64_t done, uint64_t total, std::string_view unit);
void EraseBar();

// Draws a client's reports. Empty unless stderr is a terminal.
ProgressCallback TerminalProgress();

}  // namespace kiln::client
