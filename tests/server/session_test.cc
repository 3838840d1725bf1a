#include "server/daemon/sessions/session.h"

#include <array>
#include <atomic>
#include <csignal>
#include <functional>
#include <future>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/synchronization/notification.h"
#include "gmock/gmock.h"
#include "google/protobuf/text_format.h"
#include "tests/server/daemon_fixture.h"

namespace kiln::server {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr char kTake[] = R"(@T.prim_func
def take(A: T.Buffer((4,), "int32"), I: T.Buffer((1,), "int64"), B: T.Buffer((1,), "int32")):
    B[0] = A[I[0]]
)";

constexpr char kEndless[] = R"(@T.prim_func
def endless(A: T.Buffer((4,), "int32")):
    for i, j in T.grid(2000000000, 2000000000):
        A[0] = A[0] * A[0] + j
)";

constexpr char kReverse[] = R"(@T.prim_func
def reverse(A: T.Buffer((4,), "int32"), B: T.Buffer((4,), "int32")):
    T.func_attr({"tirx.noalias": True})
    for i in range(4):
        B[i] = A[3 - i]
)";

// Makes tensor 1 hold 1, 2, 3, 4.
constexpr char kMakeInput[] = R"(
    commands { allocate { tensor: 1 dtype: "int32" shape: 4 } }
    commands { write { tensor: 1 data: "\1\0\0\0\2\0\0\0\3\0\0\0\4\0\0\0" } })";

template <typename Message>
Message Parse(std::string_view text) {
  Message message;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &message)) << text;
  return message;
}

std::string Launch(int kernel, const std::vector<std::string>& arguments,
                   std::string_view rest = "") {
  std::string text = absl::StrCat("commands { launch { kernel: ", kernel, " ", rest);
  for (const std::string& argument : arguments) {
    absl::StrAppend(&text, " arguments {", argument, "}");
  }
  return text + "} }";
}

// A remote client that sends one request at a time.
class SessionTest : public DaemonTest {
 protected:
  ~SessionTest() override { Close(); }

  void Close() {
    if (!served_.valid()) return;
    closed_.Notify();
    served_.get().IgnoreError();
  }

  // Sends the commands and a Wait.
  void Send(std::string_view commands) {
    if (!served_.valid()) served_ = std::async(std::launch::async, &SessionTest::Serve, this);
    const std::string request =
        Parse<v1::SessionRequest>(absl::StrCat(commands, " commands { wait {} }"))
            .SerializeAsString();
    ++sent_;
    EXPECT_TRUE(mailbox_->RelayRequest(std::array{std::string_view(request)}));
  }

  v1::SessionError Finish() {
    Await([&] { return finished_ == sent_; });
    const absl::MutexLock lock(mutex_);
    replies_ = std::exchange(heard_, {});
    return replies_.back().done().error();
  }

  v1::SessionError Try(std::string_view commands) {
    Send(commands);
    return Finish();
  }

  void Do(std::string_view commands) { EXPECT_EQ(Try(commands).message(), ""); }

  void Load(int id, std::string_view source, std::string_view target = "cpu") {
    const v1::CompiledModule module = Compile(source, target);
    v1::SessionRequest request;
    v1::Load& load = *request.add_commands()->mutable_load();
    load.set_kernel(id);
    load.set_handle(module.handle());
    load.set_name(module.kernels(0).name());
    *load.mutable_names() = module.kernels(0).names();
    std::string text;
    ASSERT_TRUE(google::protobuf::TextFormat::PrintToString(request, &text));
    Do(text);
  }

  std::vector<int32_t> Read(int tensor) {
    Do(absl::StrCat("commands { read { tensor: ", tensor, " } }"));
    std::string bytes;
    for (const v1::Reply& reply : replies_) {
      if (!reply.has_chunk()) continue;
      EXPECT_EQ(reply.chunk().offset(), bytes.size());
      bytes += reply.chunk().data();
    }
    std::vector<int32_t> values(bytes.size() / 4);
    bytes.copy(reinterpret_cast<char*>(values.data()), bytes.size());
    return values;
  }

  void Cancel() {
    v1::CancelRequest request;
    request.set_session(name_);
    request.set_requests(sent_);
    EXPECT_EQ(daemon_->sessions().Cancel(request), absl::OkStatus());
  }

  // Checks that tensor 1 went with the executor, and that kernel 1, an `add`, still works.
  void ExpectRecovery(const v1::SessionError& error, v1::ErrorKind kind) {
    EXPECT_EQ(error.kind(), kind) << error.message();
    EXPECT_TRUE(error.tensors_lost());
    EXPECT_EQ(Try(Launch(1, {"tensor: 1", "new_tensor: 2"})).kind(), v1::ERROR_KIND_TENSOR_LOST);
    Do(kMakeInput + Launch(1, {"tensor: 1", "new_tensor: 2"}));
    EXPECT_THAT(Read(2), ElementsAre(2, 3, 4, 5));
  }

  std::vector<v1::Reply> replies_;

 private:
  absl::Status Serve() {
    const std::jthread listener(&SessionTest::Listen, this);
    absl::Status status = daemon_->sessions().Serve(
        {.caller = {.gone = gone_},
         .send = [&](const v1::SessionResponse& response) { return mailbox_->Send(response); },
         .announce = [&](const v1::SessionResponse& greeting) { name_ = greeting.session(); },
         .mailbox = mailbox_.get()},
        [](std::string_view bytes, v1::SessionRequest& request) {
          return request.ParseFromString(bytes);
        },
        [&] { closed_.WaitForNotification(); });
    mailbox_->Close();
    return status;
  }

  void Listen() {
    mailbox_->RelayResponses([&](std::string_view bytes) {
      v1::SessionResponse response;
      EXPECT_TRUE(response.ParseFromString(bytes));
      const absl::MutexLock lock(mutex_);
      for (const v1::Reply& reply : response.replies()) {
        heard_.push_back(reply);
        finished_ += reply.has_done();
      }
      return true;
    });
  }

  absl::Notification closed_;
  const std::function<bool()> gone_ = [this] { return closed_.HasBeenNotified(); };
  const std::unique_ptr<SessionMailbox> mailbox_ = SessionMailbox::Create(gone_).value();
  std::future<absl::Status> served_;
  std::string name_;
  uint64_t sent_ = 0;
  std::atomic<uint64_t> finished_ = 0;
  absl::Mutex mutex_;
  std::vector<v1::Reply> heard_ ABSL_GUARDED_BY(mutex_);
};

TEST_F(SessionTest, BothDevicesShareTensors) {
  Load(1, AddSource());
  Load(2, AddSource("add", 10), "interpreter");
  Do(kMakeInput + Launch(1, {"tensor: 1", "new_tensor: 2"}) +
     Launch(2, {"tensor: 2", "new_tensor: 2"}));
  EXPECT_THAT(Read(2), ElementsAre(12, 13, 14, 15));
}

TEST_F(SessionTest, TimedRunsEachRunAndSymbolsShapeNewTensors) {
  Load(1, AddSource());
  Do(kMakeInput + Launch(1, {"tensor: 1", "tensor: 1"}, "timed_runs: 3"));
  EXPECT_EQ(replies_[0].timings().nanoseconds_size(), 3);
  EXPECT_THAT(Read(1), ElementsAre(4, 5, 6, 7));
  Do(Launch(1, {"new_tensor: 1", "new_tensor: 2"}, R"(symbols { key: "n" value: 700000 })"));
  EXPECT_EQ(Read(2), std::vector<int32_t>(700'000, 1));
  EXPECT_EQ(replies_.size(), 4);  // Three chunks, and Done.
}

TEST_F(SessionTest, ANoaliasKernelReadsTheValuesFromBeforeTheLaunch) {
  Load(1, kReverse);
  Do(kMakeInput + Launch(1, {"tensor: 1", "tensor: 1"}));
  EXPECT_THAT(Read(1), ElementsAre(4, 3, 2, 1));
}

TEST_F(SessionTest, AfterAnErrorOnlyFreesRunUntilTheWait) {
  Load(1, AddSource());
  const v1::SessionError error = Try(absl::StrCat(
      kMakeInput, Launch(1, {"tensor: 1", "new_tensor: 2"}), Launch(1, {"tensor: 1", "real: 1"}),
      Launch(9, {}), Launch(1, {"tensor: 1", "tensor: 1"}), "commands { free { tensors: 2 } }"));
  EXPECT_EQ(error.kind(), v1::ERROR_KIND_BAD_ARGUMENT);
  EXPECT_THAT(error.message(), HasSubstr("got the float 1"));
  EXPECT_FALSE(error.tensors_lost());
  EXPECT_THAT(Read(1), ElementsAre(1, 2, 3, 4));
  EXPECT_EQ(Try("commands { read { tensor: 2 } }").message(), "there is no tensor 2");
}

TEST_F(SessionTest, BadCommandsAreRefusedAndLoseNothing) {
  Load(1, AddSource());
  Do(kMakeInput);
  for (const std::string& command : std::vector<std::string>{
           "commands {}",
           R"(commands { allocate { tensor: 1 dtype: "float31" } })",
           R"(commands { allocate { tensor: 1 dtype: "int8" shape: -1 } })",
           R"(commands { write { tensor: 1 offset: 15 data: "ab" } })",
           R"(commands { write { tensor: 1 offset: 18446744073709551615 data: "ab" } })",
           R"(commands { load { kernel: 1 handle: "nonsense" } })",
           Launch(1, {"tensor: 1 view { shape: 5 }", "new_tensor: 2"}),
           Launch(1, {"tensor: 1", "tensor: 1", ""}),
           Launch(1, {"tensor: 1", "tensor: 1"}, "timeout_seconds: nan"),
       }) {
    EXPECT_EQ(Try(command).kind(), v1::ERROR_KIND_BAD_ARGUMENT) << command;
  }
  EXPECT_EQ(Try("commands { load { handle: '" + std::string(64, 'a') + "' } }").kind(),
            v1::ERROR_KIND_NOT_FOUND);
  const v1::SessionError error = Try("commands { allocate { dtype: 'int8' shape: 2000000000 } }");
  EXPECT_EQ(error.kind(), v1::ERROR_KIND_OUT_OF_MEMORY);
  EXPECT_THAT(error.message(), HasSubstr("--session-memory"));
  EXPECT_THAT(Read(1), ElementsAre(1, 2, 3, 4));
}

// Reads element 2^44 of tensor 1, with kernel `id`.
std::string WildTake(int id) {
  return R"(commands { allocate { tensor: 5 dtype: "int64" shape: 1 } }
            commands { write { tensor: 5 offset: 5 data: "\20" } })" +
         Launch(id, {"tensor: 1", "tensor: 5", "new_tensor: 6"});
}

TEST_F(SessionTest, AFaultCitesEachCallersOwnLine) {
  Load(1, kTake);
  Load(2, std::string("\n\n") + kTake);
  const v1::SessionError error = Try(kMakeInput + WildTake(1));
  EXPECT_EQ(error.kind(), v1::ERROR_KIND_FAULT);
  EXPECT_THAT(error.message(), HasSubstr("take, line 3: index 17592186044416"));
  EXPECT_THAT(Try(WildTake(2)).message(), HasSubstr("take, line 5"));
  EXPECT_THAT(Read(1), ElementsAre(1, 2, 3, 4));
}

TEST_F(SessionTest, ACrashNamesTheKernelAndTheSignal) {
  Load(1, AddSource());
  options_.set_check(v1::BOUNDS_CHECK_NONE);
  Load(2, kTake);
  const v1::SessionError error =
      Try(kMakeInput + Launch(1, {"tensor: 1", "tensor: 1"}) + WildTake(2));
  EXPECT_THAT(error.message(), HasSubstr("kernel 'take' crashed with SIGSEGV"));
  ExpectRecovery(error, v1::ERROR_KIND_CRASH);
  EXPECT_EQ(daemon_->Status().executors_lost(), 1);
}

TEST_F(SessionTest, TheDaemonsDeadlineCapsTheClients) {
  config_.session.launch_timeout = absl::Milliseconds(50);
  Restart();
  Load(2, kEndless);
  EXPECT_THAT(Try(Launch(2, {"new_tensor: 1"}, "timeout_seconds: inf")).message(),
              HasSubstr("50ms (--launch-timeout)"));
}

TEST_F(SessionTest, ADeadlineOrACancelEndsAnEndlessKernel) {
  Load(1, AddSource());
  Load(2, kEndless);
  ExpectRecovery(Try(kMakeInput + Launch(2, {"tensor: 1"}, "timeout_seconds: 0.05")),
                 v1::ERROR_KIND_DEADLINE);

  const uint64_t launches = daemon_->Status().launches();
  Send(Launch(2, {"tensor: 1"}));
  Await([&] { return daemon_->Status().launches() > launches; });
  Cancel();
  ExpectRecovery(Finish(), v1::ERROR_KIND_CANCELLED);

  Cancel();  // Nothing is running, so nothing happens.
  EXPECT_THAT(Read(1), ElementsAre(1, 2, 3, 4));
}

TEST_F(SessionTest, AClientThatGoesTakesItsKernelWithIt) {
  Load(1, kEndless);
  Send(Launch(1, {"new_tensor: 1"}));
  Await([&] { return daemon_->Status().launches() == 1; });
  Close();
  EXPECT_EQ(daemon_->Status().sessions(), 0);
  EXPECT_LE(Children("kiln-executor").size(), 1);  // The spare, once it has taken its name.
}

TEST_F(SessionTest, ADeadSpareCostsNoLaunch) {
  kill(Children("kiln-executor").at(0), SIGKILL);
  Do(kMakeInput);
  EXPECT_THAT(Read(1), ElementsAre(1, 2, 3, 4));
}

TEST_F(SessionTest, RunTakesNumbersAndMakesTheOutputs) {
  const auto run = [&](std::string_view tensor) {
    auto request = Parse<v1::RunRequest>(
        absl::StrCat("arguments { key: 'A' value { tensor { ", tensor, " } } }"));
    request.mutable_source()->set_text(kReverse);
    return daemon_->sessions().Run(request, Caller());
  };
  EXPECT_THAT(run("shape: 4 values: [1, 2, 3, -4]")->results().at("B").values(),
              ElementsAre(-4, 3, 2, 1));
  EXPECT_EQ(run("shape: 4 values: [1, 2]").status().message(),
            "reverse: parameter 'A': shape (4,) needs 4 values, got 2");
  EXPECT_THAT(run("shape: 1 values: 0.5").status().message(), HasSubstr("not a value of int32"));
  EXPECT_THAT(run("shape: 1 values: 5").status().message(), HasSubstr("expects shape (4,)"));

  config_.session.max_sessions = 1;
  Restart();
  Do("");
  EXPECT_THAT(run("").status().message(), HasSubstr("--max-sessions"));
}

TEST_F(SessionTest, RunTakesConstantsAndGivesWhatTheKernelReturns) {
  auto request = Parse<v1::RunRequest>(R"(
      source { text: "@T.prim_func\ndef f(x: T.int32) -> T.int32:\n  return x * N\n" }
      arguments { key: "x" value { integer: -3 } })");
  EXPECT_THAT(daemon_->sessions().Run(request, Caller()).status().message(),
              testing::AllOf(HasSubstr("line 3, column 14: "), HasSubstr(" [undefined-name]")));
  (*request.mutable_source()->mutable_constants())["N"] = "2 + 2";
  EXPECT_EQ(daemon_->sessions().Run(request, Caller())->returned().integer(), -12);
}

TEST_F(SessionTest, AnIdThatIsUsedAgainMovesBetweenExecutors) {
  config_.session.memory = 3 << 20;
  Restart();
  const auto allocate = [](int id, std::string_view target, int64_t elements) {
    return absl::StrCat("commands { allocate { tensor: ", id, " dtype: 'int32' shape: ", elements,
                        " target: '", target, "' } }");
  };
  Do(allocate(1, "sim", 1 << 19) + kMakeInput);
  Do(allocate(2, "cpu", 1 << 19));
  EXPECT_THAT(Read(1), ElementsAre(1, 2, 3, 4));
  // A refusal leaves the old tensor where it was.
  EXPECT_EQ(Try(allocate(1, "sim", 1 << 30)).kind(), v1::ERROR_KIND_OUT_OF_MEMORY);
  EXPECT_THAT(Read(1), ElementsAre(1, 2, 3, 4));

  Load(1, AddSource());
  Do(Launch(1, {"tensor: 1", "new_tensor: 3"}));
  Load(1, AddSource(), "sim");
  Do(allocate(1, "sim", 2) + Launch(1, {"tensor: 1", "new_tensor: 3"}));
  EXPECT_THAT(Read(3), ElementsAre(1, 1));
  EXPECT_EQ(Try("commands { free { tensors: 3 } } commands { read { tensor: 3 } }").message(),
            "there is no tensor 3");
}

}  // namespace
}  // namespace kiln::server
