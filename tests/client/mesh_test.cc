// The C++ client's meshes, against a daemon that each test starts afresh.
#include "client/cpp/mesh.h"

#include <csignal>
#include <future>
#include <numeric>
#include <string>
#include <vector>

#include "client/cpp/client.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/client/helpers.h"

namespace kiln::client {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::StartsWith;

constexpr char kScript[] = R"(
n = TypeVar("n")
m = TypeVar("m")
@I.ir_module
class Module:
    @T.prim_func(s_tir=True)
    def sums(x: T.Buffer((n, m), "int32"), by: T.int32, y: T.Buffer((n,), "int32")):
        for i, j in T.grid(n, m):
            with T.sblock("y"):
                vi, vj = T.axis.remap("SR", [i, j])
                with T.init():
                    y[vi] = 0
                y[vi] = y[vi] + x[vi, vj] * by

    @T.prim_func(s_tir=True)
    def take(at: T.Buffer((n,), "int32"), table: T.Buffer((2,), "int32"), y: T.Buffer((n,), "int32")):
        for i in range(n):
            with T.sblock("y"):
                vi = T.axis.spatial(n, i)
                y[vi] = table[at[vi]]

    @T.prim_func(s_tir=True)
    def spin(y: T.Buffer((1,), "float32")):
        while y[0] >= T.float32(0.0):
            y[0] = y[0] * T.float32(0.5) + T.float32(1.0)

    @R.function
    def main(x: R.Tensor((2, 3), "int32")):
        y = R.call_tir(Module.sums, (x, R.prim_value(T.int32(2))), out_ty=R.Tensor((2,), "int32"))
        return (y, R.prim_value(7))
)";

// Its elements count from 0.
Array Ramp(const std::vector<int64_t>& shape) {
  const TensorType type = {DType::kInt32, shape};
  std::vector<int32_t> elements(type.ByteSize().value() / sizeof(int32_t));
  std::iota(elements.begin(), elements.end(), 0);
  const auto bytes = std::as_bytes(std::span(elements));
  return {type, {bytes.begin(), bytes.end()}};
}

std::vector<std::vector<int32_t>> ShardsOf(const MeshTensor& tensor) {
  const std::vector<Array> arrays = tensor.Shards().value();
  std::vector<std::vector<int32_t>> shards(arrays.size());
  std::ranges::transform(arrays, shards.begin(), Integers);
  return shards;
}

bool EndsTheMesh(const absl::Status& status) {
  return LaunchFailureOf(status).value_or(LaunchFailure()).tensors_lost;
}

class MeshTest : public testing::Test {
 protected:
  ~MeshTest() override { client_.StopDaemon().IgnoreError(); }

  Kernel Find(const char* name) const { return module_.Find(name).value(); }

  const PrivateDirectory directory_;
  const Client client_ = Client::Connect().value();
  const Module module_ = client_.Compile({kScript}, {.opt = 1}).value();
  const Mesh pair_ = client_.MakeMesh({2}).value();
  const MeshTensor columns_ = pair_.Upload(Ramp({2, 3}), "S[1]").value();
};

TEST_F(MeshTest, CutsAndJoinsUnevenAndEmptyShards) {
  const Mesh square = client_.MakeMesh({2, 2}).value();
  EXPECT_THAT(
      ShardsOf(square.Upload(Ramp({3, 3}), "S[1], S[0]").value()),
      ElementsAre(ElementsAre(0, 1, 3, 4), ElementsAre(6, 7), ElementsAre(2, 5), ElementsAre(8)));
  EXPECT_THAT(ShardsOf(square.Upload(Ramp({3}), "S[0], S[0]").value()),
              ElementsAre(ElementsAre(0), ElementsAre(1), ElementsAre(2), IsEmpty()));
  // The last is large enough to travel in parts.
  for (const Array& array : {Ramp({3, 1, 5}), Ramp({2, 0, 3}), Ramp({3, 300, 401})}) {
    for (const char* placement : {"", "R, S[2]", "S[1], R", "S[2], S[0]", "S[2], S[2]"}) {
      EXPECT_TRUE(square.Upload(array, placement).value().Read().value() == array)
          << array.type.ToString() << " as " << placement;
    }
  }
  EXPECT_EQ(square.Upload(Ramp({})).value().Read().value(), Ramp({}));
}

TEST_F(MeshTest, Redistributes) {
  const MeshTensor rows = columns_.Redistribute("S[0]").value();
  EXPECT_EQ(rows.placement(), "S[0]");
  EXPECT_THAT(ShardsOf(rows), ElementsAre(ElementsAre(0, 1, 2), ElementsAre(3, 4, 5)));
  EXPECT_THAT(ShardsOf(rows.Redistribute("").value()), Each(ElementsAre(0, 1, 2, 3, 4, 5)));

  const MeshTensor partial = pair_.Upload(Ramp({3}), "P").value();
  EXPECT_EQ(partial.placement(), "P[sum]");
  EXPECT_EQ(partial.Read().value(), Ramp({3}));
}

TEST_F(MeshTest, AKernelWritesTensorsArraysAndOutputs) {
  const Kernel sums = Find("sums");
  const MeshTensor tensor = pair_.Zeros({DType::kInt32, {2}}, "S[0]").value();
  ASSERT_OK(sums({columns_, 1, tensor}));
  EXPECT_THAT(ShardsOf(tensor), ElementsAre(ElementsAre(3), ElementsAre(12)));
  EXPECT_EQ(sums.Time({columns_, 1, tensor}, 3).value().size(), 3);

  std::vector<int32_t> array(2);
  ASSERT_OK(sums({columns_, 10, ArrayView(array, {2})}));
  EXPECT_THAT(array, ElementsAre(30, 120));

  for (const char* placement : {"", "S[0]"}) {
    Array output;
    ASSERT_OK(sums({Ramp({3, 2}), -1, Output{&output, placement}}, {.mesh = pair_}));
    EXPECT_THAT(Integers(output), ElementsAre(-1, -5, -9));
  }
}

TEST_F(MeshTest, RunsAProgram) {
  const Program main = module_.FindProgram("main").value();
  const std::vector<Program::Result> results = main({columns_}).value();
  EXPECT_EQ(std::get<MeshTensor>(results[0]).mesh(), pair_);
  EXPECT_THAT(Integers(std::get<MeshTensor>(results[0]).Read().value()), ElementsAre(6, 24));
  EXPECT_EQ(std::get<int64_t>(results[1]), 7);
  const std::vector<Program::Fetched> fetched = main.Fetch({Ramp({2, 3})}, {.mesh = pair_}).value();
  EXPECT_THAT(Integers(std::get<Array>(fetched[0])), ElementsAre(6, 24));
  EXPECT_THAT(main.Profile({columns_}, 2).value(),
              Contains(Field(&KernelTime::name, StartsWith("sums"))));
}

TEST_F(MeshTest, SaysWhatIsWrongAndGoesOn) {
  const auto making = [&](const std::vector<int64_t>& shape, const MeshOptions& options) {
    return client_.MakeMesh(shape, options).status().ToString();
  };
  EXPECT_THAT(making({2, 0}, {}), HasSubstr("at least 1 device"));
  EXPECT_THAT(making({2}, {.target = "cuda", .gpus = {1, 1}}), HasSubstr("repeats a device"));
  EXPECT_THAT(making({2}, {.target = "cuda", .gpus = {0}}), HasSubstr("a GPU for each member"));
  EXPECT_THAT(making({3}, {.addresses = {"unix:a", "unix:b"}}), HasSubstr("divided evenly"));
  EXPECT_THAT(making({2}, {.target = "abacus"}), HasSubstr("abacus"));
  EXPECT_THAT(pair_.Upload(Ramp({2}), "R, R").status().message(), HasSubstr("wrong length"));
  EXPECT_THAT(columns_.Redistribute("S[2]").status().message(), HasSubstr("out of range"));

  const Kernel sums = Find("sums");
  const TensorType pair = {DType::kInt32, {2}};
  const auto writing = [&](const Argument& y) { return sums({columns_, 1, y}).ToString(); };
  EXPECT_THAT(writing(client_.Zeros(pair).value()), HasSubstr("'y' is a tensor of one device"));
  EXPECT_THAT(writing(client_.MakeMesh({1})->Zeros(pair).value()), HasSubstr("another mesh"));
  EXPECT_THAT(writing(columns_), HasSubstr("expected int32[n], got int32[2, 3]"));
  EXPECT_THAT(writing(pair_.Zeros({DType::kInt32, {3}}, "S[0]").value()),
              AllOf(StartsWith("INVALID_ARGUMENT: sums"), HasSubstr("'y'")));
  const MeshTensor y = pair_.Zeros(pair).value();
  EXPECT_THAT(sums.Enqueue({columns_, 1, y}).message(), HasSubstr("cannot be enqueued"));

  // Only member 1 has the index that is out of bounds.
  Array taken;
  const MeshTensor at = pair_.Upload(Ramp({4}), "S[0]").value();
  const absl::Status fault = Find("take")({at, Ramp({2}), Output{&taken}});
  EXPECT_EQ(KindOf(fault), "fault");
  EXPECT_THAT(fault.message(), StartsWith("member 1 at "));

  ASSERT_OK(sums({columns_, 1, y}));
  EXPECT_THAT(ShardsOf(y), Each(ElementsAre(3, 12)));
  pair_.Close();
  EXPECT_THAT(y.Read().status().message(), HasSubstr("the mesh was closed"));
}

TEST_F(MeshTest, NamesAMemberThatDies) {
  ASSERT_OK(columns_.Redistribute("R").status());
  kill(pair_.members()[1].pid, SIGKILL);
  const absl::Status status = columns_.Redistribute("R").status();
  EXPECT_THAT(status.message(), StartsWith("member 1 at "));
  EXPECT_TRUE(EndsTheMesh(status));
  EXPECT_THAT(columns_.Read().status().message(), HasSubstr("has ended: member 1"));

  const Mesh next = client_.MakeMesh({2}).value();
  EXPECT_EQ(next.Upload(Ramp({3}), "S[0]")->Redistribute("R")->Read().value(), Ramp({3}));
}

TEST_F(MeshTest, NamesAMemberThatStalls) {
  const Kernel sums = Find("sums");
  const MeshTensor y = pair_.Zeros({DType::kInt32, {2}}).value();
  ASSERT_OK(sums({columns_, 1, y}));
  kill(pair_.members()[1].pid, SIGSTOP);
  const absl::Status status = sums({columns_, 1, y}, {.timeout = absl::Seconds(1)});
  EXPECT_EQ(KindOf(status), "deadline");
  EXPECT_THAT(status.message(), StartsWith("member 1 at "));
  EXPECT_TRUE(EndsTheMesh(status));
}

TEST_F(MeshTest, AnotherThreadCancelsACall) {
  const MeshTensor y = pair_.Zeros({DType::kFloat32, {1}}).value();
  auto call = std::async(std::launch::async, [&] { return Find("spin")({y}); });
  while (call.wait_for(std::chrono::milliseconds(100)) != std::future_status::ready) {
    ASSERT_OK(client_.Cancel());
  }
  const absl::Status status = call.get();
  EXPECT_EQ(KindOf(status), "cancelled");
  EXPECT_TRUE(EndsTheMesh(status));
}

}  // namespace
}  // namespace kiln::client
