// The commands of `kiln`, with their flags and their help.
#pragma once

#include "CLI/CLI.hpp"
#include "client/cli/commands.h"

namespace kiln::client {

// When `app` parses a command line, it fills in `invocation`, and sets `chosen` to any command.
void DeclareCommands(CLI::App& app, Invocation& invocation, Command& chosen);

}  // namespace kiln::client
