#pragma once

#include <chrono>

namespace kiln {

// How long a browser has to redeem the ticket of an OpenDashboardResponse.
inline constexpr std::chrono::minutes kTicketLife{5};

}  // namespace kiln
