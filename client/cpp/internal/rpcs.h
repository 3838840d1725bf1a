// Which call each request belongs to.
#pragma once

#include "kiln/v1/cache.pb.h"
#include "kiln/v1/dashboard.pb.h"
#include "kiln/v1/library.pb.h"
#include "kiln/v1/service.pb.h"
#include "kiln/v1/tune.pb.h"

namespace kiln::client {

template <typename Request>
struct Rpc;

#define KILN_RPC(service, method)                                     \
  template <>                                                         \
  struct Rpc<v1::method##Request> {                                   \
    using Response = v1::method##Response;                            \
    static constexpr char kPath[] = "/kiln.v1." #service "/" #method; \
  }

KILN_RPC(KilnService, Compile);
KILN_RPC(KilnService, Digest);
KILN_RPC(KilnService, Open);
KILN_RPC(KilnService, PutWeights);
KILN_RPC(KilnService, Show);
KILN_RPC(KilnService, Format);
KILN_RPC(KilnService, Compare);
KILN_RPC(KilnService, ListOperators);
KILN_RPC(KilnService, Session);
KILN_RPC(KilnService, Cancel);
KILN_RPC(KilnService, Progress);
KILN_RPC(KilnService, Status);
KILN_RPC(KilnService, Diagnose);
KILN_RPC(KilnService, Stop);
KILN_RPC(DashboardService, OpenDashboard);
KILN_RPC(LibraryService, Link);
KILN_RPC(TuneService, Tune);
KILN_RPC(CacheService, Explain);
KILN_RPC(CacheService, List);
KILN_RPC(CacheService, Describe);
KILN_RPC(CacheService, Evict);
KILN_RPC(CacheService, Verify);
KILN_RPC(CacheService, Export);
KILN_RPC(CacheService, Import);

#undef KILN_RPC

template <typename Request>
using ResponseTo = typename Rpc<Request>::Response;

}  // namespace kiln::client
