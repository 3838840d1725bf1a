// What must hold of any bytes that are given to ReadSource.
#pragma once

#include <string>
#include <string_view>

namespace kiln {

// Says what is wrong, or nothing. A refusal must be fit to send. What is accepted must load as
// canonical IR, and must keep its digests when it is printed or written and then read again.
std::string FindFault(std::string_view source);

}  // namespace kiln
