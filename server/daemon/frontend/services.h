#pragma once

#include <functional>
#include <memory>

#include "server/daemon/config/address.h"
#include "server/daemon/daemon.h"
#include "server/daemon/dashboard/ceilings.h"
#include "server/daemon/dashboard/monitor.h"
#include "server/daemon/frontend/gated_service.h"
#include "server/daemon/frontend/website.h"

namespace kiln::server {

// The calls of each service in proto/kiln/v1: the right that each needs, and what carries it out.
// The arguments must outlive the result. The Stop call runs `stop`.
std::unique_ptr<GatedService> MakeKilnService(Daemon& daemon, Gate& gate, const Address& address,
                                              const std::function<void()>& stop);
std::unique_ptr<GatedService> MakeCacheService(Daemon& daemon, Gate& gate);
std::unique_ptr<GatedService> MakeLibraryService(Daemon& daemon, Gate& gate);
std::unique_ptr<GatedService> MakeTuneService(Daemon& daemon, Gate& gate);
std::unique_ptr<GatedService> MakeDashboardService(Daemon& daemon, Gate& gate, Website& website,
                                                   Monitor& monitor, Ceilings& ceilings);

}  // namespace kiln::server
