// Who gets to work, and when: shared flights, the fair queue, rates and the size of a request.

#include <atomic>
#include <deque>
#include <future>
#include <latch>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/time/clock.h"
#include "base/status_context.h"
#include "gmock/gmock.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "gtest/gtest.h"
#include "kiln/v1/service.pb.h"
#include "server/cache/single_flight.h"
#include "server/daemon/frontend/expansion.h"
#include "server/daemon/frontend/rate_limit.h"
#include "server/daemon/requests/fair_queue.h"

namespace kiln::server {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Flights = SingleFlight<int>;

void Await(absl::FunctionRef<bool()> condition) {
  while (!condition()) absl::SleepFor(absl::Milliseconds(1));
}

bool Never() { return false; }

TEST(SingleFlightTest, OneCallerComputesAndOtherKeysDoNotWait) {
  Flights flights;
  std::atomic<int> cached = 0;
  std::atomic<int> computed = 0;
  std::latch started(8);
  std::vector<std::jthread> callers;
  for (int caller = 0; caller < 8; ++caller) {
    callers.emplace_back([&] {
      started.count_down();
      const auto outcome = flights.Run("key", Never, [&](const Flights::Gone&) {
        if (cached != 0) return cached.load();
        ++computed;
        started.wait();
        return cached = *flights.Run("other", Never, [](const Flights::Gone&) { return 42; }).value;
      });
      EXPECT_EQ(*outcome.value, 42);
    });
  }
  callers.clear();
  EXPECT_EQ(computed, 1);
  EXPECT_FALSE(flights.Run("key", Never, [](const Flights::Gone&) { return 0; }).joined);
}

TEST(SingleFlightTest, AFlightIsWantedUntilItsLastCallerGoes) {
  Flights flights;
  std::atomic<bool> joined = false;
  std::atomic<bool> joiner_gone = false;
  const auto idle = [](const Flights::Gone&) { return 0; };
  flights.Run(
      "key", [] { return true; },
      [&](const Flights::Gone& all_gone) {
        auto joiner = std::async(std::launch::async, [&] {
          return flights.Run("key", [&] { return joined = true, joiner_gone.load(); }, idle);
        });
        Await([&] { return joined.load(); });
        EXPECT_FALSE(all_gone());
        joiner_gone = true;
        EXPECT_TRUE(absl::IsCancelled(joiner.get().value.status()));
        EXPECT_TRUE(all_gone());
        // So nobody can join work that is being given up.
        EXPECT_FALSE(flights.Run("key", Never, idle).joined);
        return 0;
      });
}

// One turn at a time, and the first is held until Finish.
class FairQueueTest : public testing::Test {
 protected:
  // A job's name is its tenant's letter, its client's digit, and more.
  void Send(const std::string& name) {
    const size_t before = Arrived();
    jobs_.emplace_back([this, name] {
      const absl::StatusOr<Scoped> turn =
          queue_.Enter({name.substr(0, 1), name.substr(1, 1), "", [&] { return gone_.load(); }});
      const absl::MutexLock lock(mutex_);
      (turn.ok() ? served_ : refused_).push_back(name);
      if (!turn.ok()) refusal_ = turn.status();
    });
    Await([&] { return Arrived() > before; });
  }

  size_t Arrived() {
    const absl::MutexLock lock(mutex_);
    return queue_.waiting() + refused_.size();
  }

  void Finish() {
    first_.reset();
    jobs_.clear();
  }

  FairQueue queue_{1, 6};
  std::optional<Scoped> first_ = queue_.Enter({}).value();
  std::atomic<bool> gone_ = false;
  absl::Mutex mutex_;
  std::vector<std::string> served_, refused_;
  absl::Status refusal_;
  std::deque<std::jthread> jobs_;
};

TEST_F(FairQueueTest, TurnsGoRoundTenantsAndThenRoundTheirClients) {
  for (const char* name : {"a1x", "a1y", "a1z", "a2x", "b1x", "b1y"}) Send(name);
  Finish();
  EXPECT_THAT(served_, ElementsAre("a1x", "b1x", "a2x", "b1y", "a1y", "a1z"));
  EXPECT_EQ(queue_.running(), 0);
}

TEST_F(FairQueueTest, AFullQueueRefusesWhoeverHasTheMostInIt) {
  for (const char* name : {"a1u", "a1v", "a1w", "a1x", "a1y", "a1z"}) Send(name);
  for (const char* name : {"a1+", "b1x", "a2x"}) Send(name);
  Finish();
  EXPECT_THAT(refused_, ElementsAre("a1+", "a1z", "a1y"));
  EXPECT_THAT(refusal_.message(), HasSubstr("--max-queue"));
  EXPECT_GT(RetryDelay(WithContext(refusal_, "f")), absl::ZeroDuration());
}

TEST_F(FairQueueTest, ACallerThatGoesLeavesItsPlace) {
  Send("a1x");
  gone_ = true;
  jobs_.clear();
  EXPECT_EQ(queue_.waiting(), 0);
  EXPECT_TRUE(absl::IsCancelled(refusal_));
}

TEST(RateLimitTest, ATenantMaySpendASecondAtOnceAndThenKeepsThePace) {
  RateLimit limit(20);
  const absl::Duration start = absl::Seconds(100);
  for (int call = 0; call < 20; ++call) EXPECT_TRUE(limit.Admit("a", start).ok());
  limit.Forget(start);
  EXPECT_EQ(RetryDelay(limit.Admit("a", start)), absl::Milliseconds(50));
  EXPECT_TRUE(limit.Admit("b", start).ok());
  EXPECT_TRUE(limit.Admit("a", start + absl::Milliseconds(50)).ok());
  EXPECT_FALSE(limit.Admit("a", start + absl::Milliseconds(50)).ok());

  RateLimit slow(0.5);
  for (int call = 0; call < 8; ++call) EXPECT_TRUE(slow.Admit("a", start).ok());
  EXPECT_EQ(RetryDelay(slow.Admit("a", start)), absl::Seconds(2));
}

absl::Status Expansion(const std::string& bytes) {
  google::protobuf::io::ArrayInputStream stream(bytes.data(), static_cast<int>(bytes.size()));
  return CheckExpansion(stream, *v1::SessionRequest::descriptor());
}

TEST(ExpansionTest, ManyTinyFieldsAreRefusedAndManyBytesAreNot) {
  v1::SessionRequest data;
  data.add_commands()->mutable_write()->mutable_data()->resize(16 << 20);
  EXPECT_TRUE(Expansion(data.SerializeAsString()).ok());

  std::string empty_commands;
  for (int count = 0; count < 5'000'000; ++count) empty_commands.append("\n\0", 2);
  EXPECT_TRUE(absl::IsResourceExhausted(Expansion(empty_commands)));

  v1::SessionRequest packed;
  packed.add_commands()->mutable_free()->mutable_tensors()->Resize(5'000'000, 1);
  EXPECT_TRUE(absl::IsResourceExhausted(Expansion(packed.SerializeAsString())));
  EXPECT_TRUE(absl::IsInvalidArgument(Expansion(data.SerializeAsString().substr(0, 100))));
}

}  // namespace
}  // namespace kiln::server
