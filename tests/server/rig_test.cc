// How a candidate is held to the untuned kernel, with other functions standing in for bad ones.
#include "server/daemon/tuning/rig.h"

#include <cmath>

#include "gmock/gmock.h"
#include "server/daemon/modules/stored.h"
#include "tests/server/daemon_fixture.h"

namespace kiln::server {
namespace {

using testing::HasSubstr;

class RigTest : public DaemonTest {
 protected:
  Launchable Kernel(std::string_view statement) {
    const v1::Kernel kernel = Compile(absl::StrCat(R"(@T.prim_func
def f(x: T.Buffer((2,), "float32"), at: T.Buffer((64,), "int64"), y: T.Buffer((64,), "float32")):
    for i in range(64):
        )",
                                                   statement, "\n"))
                                  .kernels(0);
    return {daemon_->compiler().Find(kernel.key()).stored, kernel.names(), "kernel"};
  }

  absl::Status Prepare(std::string_view statement) {
    const Launchable kernel = Kernel(statement);
    workload_ = WorkloadOf(ImageOf(kernel.stored)->signature(), kernel.names, {}, {}).value();
    return rig_.Prepare(kernel, workload_, options_.check() != v1::BOUNDS_CHECK_NONE,
                        absl::Minutes(1));
  }

  absl::Status Check(std::string_view statement) { return rig_.Check(rig_.Add(Kernel(statement))); }

  Workload workload_;
  Rig rig_{daemon_->sessions().services(), Caller(), "cpu"};
};

TEST_F(RigTest, RoundingPassesAndAWrongOrMissingElementDoesNot) {
  ASSERT_EQ(Prepare("y[i] = y[i] + x[i % 2] / 3.0"), absl::OkStatus());
  EXPECT_EQ(Check("y[i] = y[i] + x[i % 2] * 0.3333335"), absl::OkStatus());
  EXPECT_THAT(Check("y[i] = y[i] + x[i % 2] / T.Select(i == 40, 3.1, 3.0)").message(),
              HasSubstr("element 40 of 'y' is "));
  EXPECT_THAT(Check("if i < 63: y[i] = y[i] + x[i % 2] / 3.0").message(), HasSubstr("element 63"));
  EXPECT_GT(rig_.Time(Rig::kReference).value(), 0);
  EXPECT_EQ(rig_.Check(Rig::kReference), absl::OkStatus());
}

TEST_F(RigTest, GoesOnAfterACrashAndAHang) {
  options_.set_check(v1::BOUNDS_CHECK_NONE);
  ASSERT_EQ(Prepare("y[i] = x[at[i]]"), absl::OkStatus());
  EXPECT_TRUE(absl::IsAborted(Check("y[i] = x[at[i] + T.int64(1099511627776)]")));
  EXPECT_GT(rig_.Time(Rig::kReference).value(), 0);
  EXPECT_TRUE(absl::IsDeadlineExceeded(Check("while y[i] < 9.0: y[i] = y[i] * 0.5 + 1.0")));
  EXPECT_EQ(Check("y[i] = x[0]"), absl::OkStatus());
}

TEST_F(RigTest, InputsAreAsVariedAsTheKernelAllows) {
  ASSERT_EQ(Prepare("y[i] = x[at[i]] + T.float32(at[i])"), absl::OkStatus());
  EXPECT_FALSE(Check("y[i] = x[0]").ok());
  ASSERT_EQ(Prepare("y[i] = T.sqrt(y[i])"), absl::OkStatus());
  EXPECT_EQ(Check("y[i] = T.sqrt(T.abs(y[i]))"), absl::OkStatus());
  EXPECT_THAT(Prepare("y[i] = x[at[i] + 2]").message(), HasSubstr("out of bounds"));
}

TEST(Elements, MadeUpFloatsAreQuartersInEveryType) {
  const std::string plain = MakeUpElements(Type::kFloat64, 100, Daring::kVaried, 1);
  for (const TypeInfo& info : kTypes) {
    if (!IsFloat(info.type)) continue;
    const std::string bytes = MakeUpElements(info.type, 100, Daring::kVaried, 1);
    for (size_t index = 0; index < 100; ++index) {
      const double number = ElementAt(info.type, bytes, index);
      EXPECT_EQ(number, ElementAt(Type::kFloat64, plain, index)) << info.name;
      EXPECT_THAT(std::abs(number) * 4, testing::AnyOf(1, 2, 3, 4));
    }
    EXPECT_TRUE(HasNan(info.type, std::string(Bytes(info.type), '\xff'))) << info.name;
  }
}

}  // namespace
}  // namespace kiln::server
