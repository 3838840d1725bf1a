// The C++ client against the user's daemon, which each test starts afresh in a private directory.
#include "client/cpp/client.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <future>
#include <numeric>
#include <optional>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "client/cpp/builder/builder.h"
#include "client/cpp/library.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "kiln/v1/cache.pb.h"
#include "kiln/v1/service.pb.h"
#include "tests/client/helpers.h"

namespace kiln::client {
namespace {

using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Property;

constexpr char kScript[] = R"(
n = TypeVar("n")
@I.ir_module
class Module:
    @T.prim_func(s_tir=True)
    def shift(x: T.Buffer((n,), "int32"), by: T.int32, y: T.Buffer((n,), "int32")):
        for i in range(n):
            y[i] = x[i] + by

    @T.prim_func(s_tir=True)
    def take(at: T.Buffer((1,), "int32"), y: T.Buffer((2,), "int32")):
        y[0] = 7
        y[1] = y[at[0]]

    @T.prim_func(s_tir=True)
    def spin(y: T.Buffer((1,), "float32")):
        while y[0] >= T.float32(0.0):
            y[0] = y[0] * T.float32(0.5) + T.float32(1.0)
)";

class ClientTest : public testing::Test {
 protected:
  ~ClientTest() override { client_.StopDaemon().IgnoreError(); }

  Tensor Zeros(int64_t size) { return client_.Zeros({DType::kInt32, {size}}).value(); }

  const PrivateDirectory directory_;
  const Client client_ = Client::Connect().value();
  const Module module_ = client_.Compile({kScript}).value();
  const Kernel shift_ = module_.Find("shift").value();
  const Kernel take_ = module_.Find("take").value();
  const Kernel spin_ = module_.Find("spin").value();
};

TEST_F(ClientTest, DescribesWhatItCompiled) {
  EXPECT_EQ(shift_.origin(), "compiled");
  EXPECT_EQ(shift_.parameters().back().TypeText(), "int32[n]");
  EXPECT_EQ(client_.Digest({kScript}).value(), module_.digest());
  const Kernel opened = client_.Open(module_.handle()).value().Find("shift").value();
  EXPECT_EQ(opened.origin(), "memory");
  EXPECT_EQ(opened.key(), shift_.key());
  EXPECT_THAT(module_.Find("shfit").status().message(), HasSubstr("shift, spin, take"));
  EXPECT_THAT(client_.Show({kScript}, {.entry = "spin"})->text, HasSubstr("while"));
}

// Its weight is the int32s 10 and 20.
constexpr char kProgram[] = R"(
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def add(a: T.Buffer((2,), "int32"), b: T.Buffer((2,), "int32"), c: T.Buffer((2,), "int32")):
        for i in range(2):
            c[i] = a[i] + b[i]

    @R.function
    def main(x: R.Tensor((2,), "int32")):
        bias = R.call_pure_packed(
            "kiln.weight",
            R.str("0d9330506fd1d6da3fbc3a5b83eb6dd05f86bdad7ce710c0fae1d68955f03fb4"),
            ty_args=R.Tensor((2,), "int32"))
        once = R.call_tir(Module.add, (x, bias), out_ty=R.Tensor((2,), "int32"))
        twice = R.call_tir(Module.add, (once, bias), out_ty=R.Tensor((2,), "int32"))
        return (once, (R.prim_value(7), twice))
)";

Weights Bias() {
  constexpr int32_t kBias[] = {10, 20};
  const auto bytes = std::as_bytes(std::span(kBias));
  return {std::make_shared<Array>(Array{{DType::kInt32, {2}}, {bytes.begin(), bytes.end()}})};
}

TEST_F(ClientTest, RunsAProgram) {
  const Module module = client_.Compile({kProgram}, {}, Bias()).value();
  EXPECT_THAT(module.kernels(), ElementsAre(Property(&Kernel::name, "add")));
  const Program main = module.FindProgram("main").value();
  EXPECT_EQ(main.results().back().name, "output_1_1");

  const std::vector<Program::Result> first = main({Zeros(2)}).value();
  EXPECT_THAT(Integers(std::get<Tensor>(first[0]).Read().value()), ElementsAre(10, 20));
  EXPECT_EQ(std::get<int64_t>(first[1]), 7);
  const std::vector<Program::Fetched> second = main.Fetch({std::get<Tensor>(first[2])}).value();
  EXPECT_THAT(Integers(std::get<Array>(second[2])), ElementsAre(40, 80));

  EXPECT_EQ(KindOf(main({Zeros(3)}).status()), "bad_argument");
  const std::vector<KernelTime> profile = main.Profile({Zeros(2)}, 3).value();
  ASSERT_EQ(profile.size(), 1);
  EXPECT_EQ(profile[0].calls, 2);
}

TEST_F(ClientTest, SendsWeightsWheneverTheDaemonLacksThem) {
  const std::string handle = client_.Warm({kProgram}).value().handle();
  EXPECT_THAT(client_.Open(handle).status().message(), HasSubstr("lacks the module's weight"));
  EXPECT_TRUE(absl::IsNotFound(client_.Compile({kProgram}).status()));

  const Program main = client_.Compile({kProgram}, {}, Bias()).value().programs().front();
  ASSERT_OK(client_.Open(handle).status());
  ASSERT_OK(client_.cache().Evict({}).status());
  EXPECT_THAT(Integers(std::get<Array>(main.Fetch({Zeros(2)}).value()[0])), ElementsAre(10, 20));
}

TEST_F(ClientTest, RunsABuiltKernel) {
  namespace kb = builder;
  const kb::Function shift({"shift"}, [](kb::FunctionBuilder& f) {
    const kb::Expr n = kb::Symbol("n", kb::kInt64);
    const kb::Buffer x = f.Tensor({"x", {n}, kb::kInt32});
    const kb::Expr by = f.Scalar("by", kb::kInt32);
    const kb::Buffer y = f.Tensor({"y", {n}, kb::kInt32});
    f.Serial(n, [&](const kb::LoopVar& i) { f.Store(y(i), x(i) + by); });
  });
  const Kernel built = client_.Compile(kb::Module({shift})).value().Find("shift").value();
  EXPECT_EQ(built.key(), shift_.key());
  std::vector<int32_t> x = {1, 2, 3}, y(3);
  ASSERT_OK(built({ArrayView(x, {3}), 10, ArrayView(y, {3})}));
  EXPECT_THAT(y, ElementsAre(11, 12, 13));
}

TEST_F(ClientTest, MistakesHaveDiagnostics) {
  const absl::Status status =
      client_
          .Compile({"@T.prim_func\ndef f(x: T.Buffer((1,), \"int32\")):\n\tx[0] = oops\n", "f.py"})
          .status();
  ASSERT_EQ(DiagnosticsOf(status).size(), 1) << status;
  EXPECT_EQ(DiagnosticsOf(status).front().line, 3);
  EXPECT_THAT(status.message(),
              AllOf(HasSubstr("f.py:3:9: error: "), HasSubstr("\n\tx[0] = oops\n\t       ^")));
  EXPECT_THAT(status.message(), HasSubstr(" [" + DiagnosticsOf(status).front().code + "]\n"));
}

TEST_F(ClientTest, ConstantsArriveAsTheValuesGiven) {
  const auto digest = [&](const std::string& head, std::map<std::string, Constant> constants) {
    const std::string script = head + "\n@T.prim_func\ndef f():\n  T.func_attr({'value': V})\n";
    return client_.Digest({.data = script, .constants = std::move(constants)}).value();
  };
  const std::pair<Constant, std::string> cases[] = {
      {-3, "-3"},
      {true, "True"},
      {2.0, "2.0"},
      {1e-300, "1e-300"},
      {-HUGE_VAL, "-float('inf')"},
      {"1 + 1", "'1 + 1'"},
      {std::string("é'\\\n\0a", 7), R"("é'\\\n\u0000a")"},
      {Constant::Tuple({4}), "(4,)"},
      {Constant::List({Constant::Tuple({}), "a"}), "[(), 'a']"},
      {Constant::Expression("2 * 64"), "128"},
  };
  for (const auto& [constant, written] : cases) {
    EXPECT_EQ(digest("", {{"V", constant}}), digest("V = " + written, {})) << written;
  }
  EXPECT_THAT(client_.Digest({.data = kScript, .constants = {{"V", "\xff"}}}).status().message(),
              HasSubstr("V is not UTF-8"));
}

TEST_F(ClientTest, ReturnsAScalar) {
  const Source source{"@T.prim_func\ndef half(x: T.int64) -> T.int64:\n  return x // 2\n"};
  const Kernel half = client_.Compile(source)->kernels().front();
  EXPECT_EQ(half.result(), "int64");
  ASSERT_OK(half.Enqueue({2}));
  EXPECT_EQ(half.Evaluate({-7}).value(), Scalar(int64_t{-4}));
  EXPECT_EQ(spin_.Evaluate({}).status().message(), "spin returns nothing");
}

TEST_F(ClientTest, FormatsComparesAndListsPasses) {
  const Source binary{client_.Format({kScript}, Form::kProtobuf).value()};
  EXPECT_FALSE(client_.Diff(binary, {client_.Format(binary).value()}).value());
  const Source changed{absl::StrReplaceAll(kScript, {{"= 7", "= 8"}})};
  const Difference difference = client_.Diff({kScript}, changed).value().value();
  EXPECT_EQ(difference.b.line, 12);
  EXPECT_THAT(difference.b.text, HasSubstr("8"));

  std::vector<std::string> files;
  for (const Diagnostic& one : DiagnosticsOf(client_.Diff({"(", "a"}, {"(", "b"}).status())) {
    files.push_back(one.file);
  }
  EXPECT_THAT(files, ElementsAre("a", "b"));
  EXPECT_EQ(client_.Show({kScript}, {.after = "simplify"})->passes.back().name, "simplify");
  EXPECT_EQ(client_.Operators()->operators(0).name(), "add");
}

TEST_F(ClientTest, MovesArraysOfAnySize) {
  // Around the boundaries of chunks.
  for (const int64_t size : {0, 3, 1 << 17, 1 << 18, (3 << 20) + 1}) {
    std::vector<int32_t> x(size);
    std::vector<int32_t> y(size);
    std::iota(x.begin(), x.end(), 0);
    ASSERT_OK(shift_({ArrayView(std::as_const(x), {size}), 5, ArrayView(y, {size})}));
    std::iota(x.begin(), x.end(), 5);
    EXPECT_TRUE(x == y) << size;
  }
}

TEST_F(ClientTest, AllocatesOutputs) {
  Array y;
  ASSERT_OK(shift_({Zeros(2), 4, Output{&y}}));
  EXPECT_THAT(Integers(y), ElementsAre(4, 4));
}

TEST_F(ClientTest, AnArrayPassedTwiceIsOneTensor) {
  std::vector<int32_t> x = {1, 2};
  ASSERT_OK(shift_({ArrayView(std::as_const(x), {2}), 1, ArrayView(x, {2})}));
  EXPECT_THAT(x, ElementsAre(2, 3));
}

TEST_F(ClientTest, RefusesBadArgumentsByName) {
  std::vector<int32_t> x(3);
  std::vector<float> reals(3);
  std::span<int32_t> head = std::span(x).first(2);
  std::span<int32_t> tail = std::span(x).last(2);
  const Tensor foreign = Client::Connect().value().Zeros({DType::kInt32, {3}}).value();
  const auto error = [&](const std::vector<Argument>& arguments) {
    const absl::Status status = shift_(arguments);
    EXPECT_EQ(KindOf(status), "bad_argument");
    return std::string(status.message());
  };
  EXPECT_THAT(error({Zeros(3)}), HasSubstr("(x, by, y), got 1"));
  EXPECT_THAT(error({Zeros(3), 1, ArrayView(std::as_const(x), {3})}), HasSubstr("'y' is written"));
  EXPECT_THAT(error({ArrayView(x, {4}), 1, Zeros(4)}), HasSubstr("'x': int32[4] takes 16"));
  EXPECT_THAT(error({ArrayView(head, {2}), 1, ArrayView(tail, {2})}), HasSubstr("'x' and 'y'"));
  EXPECT_THAT(error({foreign, 1, Zeros(3)}), HasSubstr("another client"));
  EXPECT_THAT(error({ArrayView(reals, {3}), 1, Zeros(3)}), HasSubstr("float32"));
}

TEST_F(ClientTest, TextThatIsNotUtf8CostsNoTensors) {
  const Tensor x = Zeros(1);
  for (const absl::Status& status :
       {shift_({x, 1, x}, {.symbols = {{"\xff", 1}}}), client_.Zeros(x.type(), "\xff").status(),
        client_.MakeMesh({1}, {.target = "\xff"}).status(), client_.Open("\xff").status(),
        client_.Compile({kScript}, {.target = "\xff"}).status(),
        client_.Show({kScript}, {.entry = "\xff"}).status()}) {
    EXPECT_THAT(status.message(), HasSubstr("\\xff is not UTF-8"));
  }
  EXPECT_THAT(Integers(x.Read().value()), ElementsAre(0));
}

TEST_F(ClientTest, AFaultLeavesArraysAlone) {
  const std::vector<int32_t> at = {9};
  std::vector<int32_t> y = {1, 1};
  EXPECT_EQ(KindOf(take_({ArrayView(at, {1}), ArrayView(y, {2})})), "fault");
  EXPECT_THAT(y, Each(1));
}

TEST_F(ClientTest, EnqueuedFailuresWaitForWait) {
  const Tensor x = Zeros(1);
  for (int i = 0; i < 100; ++i) ASSERT_OK(shift_.Enqueue({x, 1, x}));
  ASSERT_OK(take_.Enqueue({x, Zeros(2)}));
  const Tensor later = Zeros(1);
  ASSERT_OK(shift_.Enqueue({x, 1, later}));
  EXPECT_EQ(KindOf(client_.Wait()), "fault");
  ASSERT_OK(client_.Wait());
  EXPECT_THAT(Integers(x.Read().value()), ElementsAre(100));
  EXPECT_THAT(Integers(later.Read().value()), ElementsAre(0));
}

TEST_F(ClientTest, TimesEachRun) {
  const Tensor x = Zeros(1);
  EXPECT_EQ(shift_.Time({x, 1, x}, 4).value().size(), 4);
  EXPECT_THAT(Integers(x.Read().value()), ElementsAre(4));
}

TEST_F(ClientTest, ADeadlineLosesTensorsButNotKernels) {
  const Tensor x = Zeros(1);
  Array y;
  const absl::Status status = spin_({Output{&y}}, {.timeout = absl::Milliseconds(100)});
  ASSERT_EQ(KindOf(status), "deadline");
  EXPECT_TRUE(LaunchFailureOf(status)->tensors_lost);
  EXPECT_EQ(KindOf(x.Read().status()), "tensor_lost");
  ASSERT_OK(shift_({Zeros(1), 1, Output{&y}}));
}

TEST_F(ClientTest, AnotherThreadCancels) {
  Array y;
  auto running = std::async(std::launch::async, [&] { return spin_({Output{&y}}); });
  while (running.wait_for(std::chrono::milliseconds(50)) != std::future_status::ready) {
    ASSERT_OK(client_.Cancel());
  }
  EXPECT_EQ(KindOf(running.get()), "cancelled");
  ASSERT_OK(shift_({Zeros(1), 1, Output{&y}}));
}

TEST_F(ClientTest, ACancelledUploadReadsNoFurther) {
  constexpr int64_t kSize = 1 << 30;
  const size_t bytes = kSize * sizeof(int32_t);
  const std::span x(static_cast<const int32_t*>(
                        mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)),
                    kSize);
  const auto was_read = [](const int32_t& first_of_page) {
    unsigned char resident = 0;
    return mincore(const_cast<int32_t*>(&first_of_page), 1, &resident) == 0 && (resident & 1) != 0;
  };
  Array y;
  ASSERT_OK(spin_.Enqueue({client_.Zeros({DType::kFloat32, {1}}).value()}));
  auto blocked = std::async(std::launch::async,
                            [&] { return shift_({ArrayView(x, {kSize}), 1, Output{&y}}); });
  while (!was_read(x.front())) std::this_thread::yield();
  EXPECT_EQ(client_.Cancel(), absl::OkStatus());
  EXPECT_EQ(KindOf(blocked.get()), "cancelled");
  EXPECT_FALSE(was_read(x[kSize - 1024]));
  munmap(const_cast<int32_t*>(x.data()), bytes);
  ASSERT_OK(shift_({Zeros(1), 1, Output{&y}}));
}

TEST_F(ClientTest, EnqueuedLaunchesAllStartWithNoFurtherCall) {
  constexpr uint64_t kLaunches = 5000;
  const Tensor x = Zeros(1);
  for (uint64_t i = 0; i < kLaunches; ++i) ASSERT_OK(shift_.Enqueue({x, 1, x}));
  while (client_.Status().value().launches() < kLaunches) std::this_thread::yield();
  EXPECT_THAT(Integers(x.Read().value()), ElementsAre(kLaunches));
}

TEST_F(ClientTest, AForkedChildFailsAtOnceAndLeavesItsParentAlone) {
  std::optional<Client> client = Client::Connect().value();
  std::optional<Tensor> x = client->Zeros({DType::kInt32, {1}}).value();
  std::optional<Kernel> shift = client->Open(module_.handle()).value().Find("shift").value();
  ASSERT_OK(shift->Enqueue({*x, 2, *x}));
  const pid_t child = fork();
  if (child == 0) {
    const bool refused = !x->Read().ok() && !(*shift)({*x, 1, *x}).ok() && !client->Wait().ok() &&
                         absl::IsFailedPrecondition(Client::Connect().status());
    x.reset();
    shift.reset();
    client.reset();
    _exit(refused ? 0 : 1);
  }
  int ending = -1;
  waitpid(child, &ending, 0);
  EXPECT_EQ(ending, 0);
  ASSERT_OK((*shift)({*x, 3, *x}));
  EXPECT_THAT(Integers(x->Read().value()), ElementsAre(5));
}

TEST_F(ClientTest, ThreadsShareAClient) {
  std::vector<std::jthread> threads;
  for (int32_t by = 0; by < 4; ++by) {
    threads.emplace_back([this, by] {
      for (int i = 0; i < 25; ++i) {
        Array y;
        ASSERT_OK(shift_({Zeros(8), by, Output{&y}}));
        EXPECT_THAT(Integers(y), Each(by));
      }
    });
  }
}

TEST_F(ClientTest, ReconnectsAndResubmitsAfterTheDaemonAndItsCacheAreLost) {
  const Tensor x = Zeros(1);
  kill(static_cast<pid_t>(client_.Status().value().pid()), SIGKILL);
  absl::Status status;
  while (status.ok()) status = x.Read().status();
  EXPECT_EQ(KindOf(status), "disconnected");
  std::filesystem::remove_all(directory_.path + "/cache");

  Array y;
  ASSERT_OK(shift_({Zeros(1), 3, Output{&y}}));
  EXPECT_THAT(Integers(y), ElementsAre(3));
  EXPECT_EQ(KindOf(shift_({x, 3, Output{&y}})), "tensor_lost");
}

TEST_F(ClientTest, ADrainIsInvisibleBetweenCalls) {
  const uint32_t first = client_.Status().value().pid();
  std::vector<int32_t> x = {0};
  const auto count = [&] { return shift_({ArrayView(x, {1}), 1, ArrayView(x, {1})}); };
  ASSERT_OK(count());
  kill(static_cast<pid_t>(first), SIGTERM);
  // Each launch would keep the old session from ever being idle.
  int32_t launches = 1;
  for (; client_.Status().value().pid() == first; ++launches) ASSERT_OK(count());
  ASSERT_OK(count());
  EXPECT_THAT(x, ElementsAre(launches + 1));
}

TEST_F(ClientTest, CancelsOnADaemonThatTakesNoMoreCalls) {
  ASSERT_OK(spin_.Enqueue({client_.Zeros({DType::kFloat32, {1}}).value()}));
  while (client_.Status().value().launches() == 0) std::this_thread::yield();
  kill(static_cast<pid_t>(client_.Status().value().pid()), SIGTERM);
  while (Client::Connect({.start_daemon = false}).ok()) std::this_thread::yield();
  ASSERT_OK(client_.Cancel());
  EXPECT_THAT(client_.Wait().message(), HasSubstr("CANCELLED"));
}

TEST_F(ClientTest, LaunchesEnqueuedOnALostDaemonAreReportedOnce) {
  ASSERT_OK(spin_.Enqueue({client_.Zeros({DType::kFloat32, {1}}).value()}));
  kill(static_cast<pid_t>(client_.Status().value().pid()), SIGKILL);
  EXPECT_EQ(KindOf(client_.Wait()), "disconnected");
  ASSERT_OK(client_.Wait());
  Array y;
  ASSERT_OK(shift_({Zeros(1), 3, Output{&y}}));
}

TEST_F(ClientTest, AnotherThreadCancelsACompileThatReportsItsProgress) {
  constexpr int kKernels = 2000;
  std::string script = "@I.ir_module\nclass Module:\n";
  for (int i = 0; i < kKernels; ++i) {
    absl::StrAppend(&script, "  @T.prim_func\n  def f", i, "(y: T.Buffer((999,), 'float32')):\n",
                    "    for i in range(999):\n      y[i] = T.exp(y[i]) + ", i, ".0\n");
  }
  std::atomic<uint64_t> total = 0;
  const Client watched =
      Client::Connect({.progress = [&](const Progress& now) { total = now.total; }}).value();
  auto compile = std::async(std::launch::async, [&] { return watched.Compile({script}).status(); });
  while (compile.wait_for(std::chrono::milliseconds(20)) != std::future_status::ready) {
    if (total == kKernels) ASSERT_OK(watched.Cancel());
  }
  EXPECT_TRUE(absl::IsCancelled(compile.get()));
  EXPECT_EQ(total, 0);
  ASSERT_OK(watched.Compile({kScript}).status());
}

TEST_F(ClientTest, ArraysAndTensorsGoWhereTheKernelRuns) {
  const Module simulated = client_.Compile({kScript}, {.target = "sim"}).value();
  EXPECT_EQ(client_.RecipeOf(simulated.handle())->options.check, Check::kAll);
  const Kernel shift = simulated.Find("shift").value();
  std::vector<int32_t> x = {1, 2}, y(2);
  const Tensor there = client_.Upload(ArrayView(x, {2}), "sim").value();
  ASSERT_OK(shift({there, 3, ArrayView(y, {2})}));
  EXPECT_THAT(y, ElementsAre(4, 5));
  EXPECT_EQ(KindOf(shift_({there, 3, ArrayView(y, {2})})), "bad_argument");
  EXPECT_EQ(KindOf(shift({there, 3, client_.Zeros(there.type()).value()})), "bad_argument");
}

TEST_F(ClientTest, ALibraryRunsKernelsOnTheCallersTensors) {
  const LibraryFunction shift = module_.Load().value().Find("shift").value();
  const std::vector<int32_t> x = {1, 2};
  std::vector<int32_t> y(3);
  int64_t shape[] = {2};
  const DLTensor tail = {y.data(), {kDLCPU, 0}, 1, {kDLInt, 32, 1}, shape, nullptr, sizeof y[0]};
  ASSERT_OK(shift({ArrayView(x, {2}), 3, &tail}).status());
  EXPECT_THAT(y, ElementsAre(0, 4, 5));
  const absl::Status refused = shift({&tail, 3, ArrayView(x, {2})}).status();
  EXPECT_EQ(KindOf(refused), "bad_argument");
  EXPECT_THAT(refused.message(), HasSubstr("'y' is written"));
  const DLManagedTensorVersioned later = {.version = {2, 0}, .dl_tensor = tail};
  EXPECT_THAT(shift({ArrayView(x, {2}), 3, &later}).status().message(),
              HasSubstr("argument 3: it is of DLPack 2"));
}

TEST_F(ClientTest, AnExportedProgramNeedsNoDaemon) {
  const std::string path = directory_.path + "/model.so";
  ASSERT_OK(client_.Compile({kProgram}, {}, Bias())->Export(path));
  ASSERT_OK(client_.StopDaemon().status());
  const std::vector<int32_t> x = {1, 2};
  const auto results = Library::Open(path)->Find("main").value()({ArrayView(x, {2})}).value();
  ASSERT_EQ(results.size(), 3);
  EXPECT_EQ(std::get<int64_t>(results[1]), 7);
  const DLTensor& twice = std::get<DlpackTensor>(results[2])->dl_tensor;
  EXPECT_THAT(std::span(static_cast<int32_t*>(twice.data), twice.shape[0]), ElementsAre(21, 42));
}

TEST_F(ClientTest, AnEmptyResultHasNoAddress) {
  const Source copy = {R"(
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor(("n",), "int32")):
        return x
)"};
  const LibraryFunction main = client_.Compile(copy)->Load()->Find("main").value();
  const std::vector<int32_t> none;
  const auto results = main({ArrayView(none, {0})}).value();
  EXPECT_EQ(std::get<DlpackTensor>(results[0])->dl_tensor.data, nullptr);
}

TEST_F(ClientTest, ALibraryMayHaveAnyNameButMustBeWhole) {
  const std::string path = directory_.path + "/$ORIGIN.so";
  ASSERT_OK(client_.Compile({kScript}, {.target = "cpu"})->Export(path));
  ASSERT_OK(Library::Open(path).status());
  std::filesystem::resize_file(path, std::filesystem::file_size(path) / 2);
  EXPECT_THAT(Library::Open(path).status().message(), HasSubstr("the file is cut short"));
}

TEST_F(ClientTest, AHandlesRecipeGivesItAgain) {
  const CompileOptions options = {.target = "interpreter", .opt = 1, .check = Check::kNone};
  const std::string handle = client_.Compile({kScript}, options)->handle();
  const Recipe recipe = client_.RecipeOf(handle).value();
  EXPECT_EQ(recipe.options, options);
  EXPECT_EQ(client_.Compile({recipe.script}, recipe.options)->handle(), handle);
}

TEST_F(ClientTest, TuningReachesLaterModulesUntilItIsForgotten) {
  const Source product = {R"(
n = TypeVar("n")
@T.prim_func
def product(A: T.Buffer((n, 64)), B: T.Buffer((64, 96)), C: T.Buffer((n, 96))):
    for i, j, k in T.grid(n, 96, 64):
        C[i, j] = C[i, j] + A[i, k] * B[k, j]
)"};
  const auto tuning = [&] { return client_.Compile(product)->Find("product")->tuning(); };
  EXPECT_THAT(client_.Tune(product).status().message(), HasSubstr("give 'n' a value"));
  const std::vector<float> a(24 * 64, 1);
  const TunedKernel tuned =
      client_.Tune(product, {.arguments = {{"A", ArrayView(a, {24, 64})}}}).value().at(0);
  EXPECT_EQ(tuned.tuning.value().sizes, "n=24");
  EXPECT_EQ(tuning().value().choices, tuned.tuning->choices);
  ASSERT_OK(client_.TuneHandle(client_.Compile(product)->handle(), {.forget = true}).status());
  EXPECT_FALSE(tuning().has_value());
}

TEST(Connect, FailsOnAddressesThatCannotAnswer) {
  const PrivateDirectory directory;
  EXPECT_TRUE(absl::IsUnavailable(Client::Connect({"unix:" + directory.path + "/none"}).status()));
  EXPECT_TRUE(absl::IsUnavailable(Client::Connect({.start_daemon = false}).status()));
  EXPECT_TRUE(absl::IsInvalidArgument(Client::Connect({"no port"}).status()));
}

}  // namespace
}  // namespace kiln::client
