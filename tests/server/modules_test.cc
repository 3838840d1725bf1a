#include <algorithm>
#include <csignal>
#include <filesystem>
#include <future>
#include <string>
#include <vector>

#include "absl/strings/str_replace.h"
#include "gmock/gmock.h"
#include "server/daemon/modules/inspection.h"
#include "tests/server/daemon_fixture.h"

namespace kiln::server {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// Functions f0, f1... that add these constants.
std::string ModuleSource(const std::vector<int>& constants) {
  std::string body;
  for (size_t i = 0; i < constants.size(); ++i) {
    body += AddSource(absl::StrCat("f", i), constants[i]);
  }
  return "@I.ir_module\nclass Module:" + absl::StrReplaceAll("\n" + body, {{"\n", "\n    "}});
}

std::vector<v1::Origin> Origins(const v1::CompiledModule& module) {
  std::vector<v1::Origin> origins;
  for (const v1::Kernel& kernel : module.kernels()) origins.push_back(kernel.origin());
  return origins;
}

class ModulesTest : public DaemonTest {
 protected:
  void Evict(std::string_view kind) {
    daemon_.reset();
    for (const auto& file : std::filesystem::recursive_directory_iterator(directory_.path())) {
      if (file.path().extension() == kind) std::filesystem::remove(file);
    }
    Restart();
  }
};

TEST_F(ModulesTest, ARepeatNeedsNoWorkerAndARenamingNoCompile) {
  const v1::CompiledModule first = Compile(AddSource());
  EXPECT_THAT(Origins(first), ElementsAre(v1::ORIGIN_COMPILED));
  EXPECT_EQ(first.target(), daemon_->Status().cpu_target());
  const v1::Parameter& output = first.kernels(0).parameters(1);
  EXPECT_THAT(output.shape(), ElementsAre("n"));
  EXPECT_TRUE(output.written());

  EXPECT_EQ(Compile(AddSource(), "llvm").handle(), first.handle());
  EXPECT_EQ(daemon_->Status().digests(), 1);
  const std::string local = absl::StrReplaceAll(AddSource(), {{"[i]", "[j]"}, {" i ", " j "}});
  EXPECT_EQ(Compile("# moved down a line\n" + local).handle(), first.handle());

  for (const std::string& source :
       {AddSource("plus"),
        absl::StrReplaceAll(AddSource(), {{"A ", "X "}, {"A[", "X["}, {"(a", "(x"}})}) {
    const v1::CompiledModule renamed = Compile(source);
    EXPECT_NE(renamed.handle(), first.handle());
    EXPECT_EQ(renamed.kernels(0).key(), first.kernels(0).key());
    EXPECT_THAT(Origins(renamed), ElementsAre(v1::ORIGIN_MEMORY));
  }
  EXPECT_EQ(daemon_->Status().compiles(), 1);
}

TEST_F(ModulesTest, TargetOptionsAndToolchainEachChangeTheKey) {
  const v1::CompiledModule first = Compile(AddSource());
  installation_.worker.hash = "an upgrade";
  config_.rebuild = 0;
  Restart();
  const v1::CompiledModule upgraded = daemon_->modules().Open(first.handle(), Caller())->module();
  EXPECT_THAT(Origins(upgraded), ElementsAre(v1::ORIGIN_COMPILED));
  EXPECT_THAT(Origins(Compile(AddSource(), "interpreter")), ElementsAre(v1::ORIGIN_COMPILED));
  options_.set_fast_math(true);
  EXPECT_THAT(Origins(Compile(AddSource())), ElementsAre(v1::ORIGIN_COMPILED));
}

TEST_F(ModulesTest, AHandleIsWrittenAsAScriptThatHasThatHandle) {
  const std::string source = R"(@I.ir_module
class Module:
    @T.prim_func(private=True)
    def twice(x: T.int32) -> T.int32:
        return x * 2
    @T.prim_func
    def inner(B: T.Buffer((1,), "int32")):
        B[0] = Module.twice(B[0])
    @T.prim_func
    def outer(C: T.Buffer((1,), "int32")):
        Module.inner(C)
        C[0] = Module.twice(C[0])
)";
  options_.set_opt(1);
  v1::FormatRequest request;
  request.set_handle(Compile(source, "llvm").handle());
  const v1::FormatResponse written = Format(daemon_->modules(), request, Caller()).value();
  EXPECT_EQ(written.target(), "cpu");
  EXPECT_EQ(written.options().opt(), 1);
  EXPECT_EQ(Compile(written.formatted().data()).handle(), request.handle());
}

TEST_F(ModulesTest, TheUnitIsTheFunction) {
  EXPECT_THAT(Origins(Compile(ModuleSource({1, 2, 1}))),
              ElementsAre(v1::ORIGIN_COMPILED, v1::ORIGIN_COMPILED, v1::ORIGIN_JOINED));
  EXPECT_THAT(Origins(Compile(ModuleSource({1, 3, 2}))),
              ElementsAre(v1::ORIGIN_MEMORY, v1::ORIGIN_COMPILED, v1::ORIGIN_MEMORY));
}

TEST_F(ModulesTest, ManyClientsCauseOneCompileForEachKey) {
  std::vector<std::future<v1::CompiledModule>> clients;
  for (int client = 0; client < 12; ++client) {
    clients.push_back(std::async(std::launch::async, [this, client] {
      return Compile(absl::StrCat("# client ", client % 3, "\n", ModuleSource({1, 2, 3, 4})));
    }));
  }
  int compiled = 0;
  for (auto& client : clients) {
    compiled += std::ranges::count(Origins(client.get()), v1::ORIGIN_COMPILED);
  }
  EXPECT_EQ(compiled, 4);
  EXPECT_EQ(daemon_->Status().compiles(), 4);
  EXPECT_EQ(daemon_->Status().digests(), 3);
}

TEST_F(ModulesTest, AHandleLastsUntilItsFunctionsAreEvicted) {
  const std::string handle = Compile(AddSource()).handle();
  const auto open = [&] { return daemon_->modules().Open(handle, Caller()); };
  Restart();
  EXPECT_THAT(Origins(open()->module()), ElementsAre(v1::ORIGIN_DISK));
  Evict(".kernel");
  EXPECT_THAT(Origins(open()->module()), ElementsAre(v1::ORIGIN_COMPILED));
  Evict(".function");
  EXPECT_TRUE(absl::IsNotFound(open().status()));
  Compile(AddSource());
  EXPECT_TRUE(open().ok());
  EXPECT_TRUE(absl::IsInvalidArgument(daemon_->modules().Open("../v1", Caller()).status()));
}

TEST_F(ModulesTest, MistakesAreDiagnosticsAndBadRequestsAreErrors) {
  const v1::CompileResponse wrong = *TryCompile(absl::StrReplaceAll(AddSource(), {{"A[", "Z["}}));
  EXPECT_FALSE(wrong.has_module());
  EXPECT_EQ(wrong.diagnostics().at(0).line(), 7);
  EXPECT_THAT(TryCompile(AddSource(), "cpu:abacus").status().message(), HasSubstr("abacus"));
  config_.max_source = 10;
  Restart();
  EXPECT_THAT(TryCompile(AddSource()).status().message(), HasSubstr("--max-source"));
}

TEST_F(ModulesTest, ConstantsAndTheDialectAreInASourcesAlias) {
  v1::DigestRequest request;
  v1::Source& source = *request.mutable_source();
  source.set_text(absl::StrReplaceAll(AddSource(), {{"+ 1", "+ k1 * k"}}));
  const auto digest = [&](const std::vector<std::pair<std::string, std::string>>& constants) {
    *source.mutable_constants() = {constants.begin(), constants.end()};
    return daemon_->modules().Digest(request, Caller())->digest();
  };
  const std::string first = digest({{"k", "12"}, {"k1", "3"}});
  EXPECT_EQ(digest({{"k1", "3"}, {"k", "12"}}), first);
  EXPECT_EQ(daemon_->Status().digests(), 1);
  EXPECT_NE(digest({{"k", "13"}, {"k1", "2"}}), first);
  source.set_dialect(v1::DIALECT_CLASSIC);
  digest({{"k", "12"}, {"k1", "3"}});
  EXPECT_EQ(daemon_->Status().digests(), 3);

  source.set_dialect(static_cast<v1::Dialect>(9));
  EXPECT_EQ(daemon_->modules().Digest(request, Caller()).status().message(),
            "there is no dialect 9");
}

TEST_F(ModulesTest, ACachedRefusalCitesEachCallersOwnLine) {
  const std::string bound =
      absl::StrReplaceAll(AddSource(), {{"range(n)", "T.thread_binding(n, thread='blockIdx.x')"}});
  EXPECT_EQ(TryCompile(bound)->diagnostics().at(0).line(), 6);
  const v1::CompileResponse moved = *TryCompile("\n\n" + bound);
  EXPECT_FALSE(moved.has_module());
  EXPECT_EQ(moved.diagnostics().at(0).line(), 8);
  EXPECT_EQ(daemon_->Status().compiles(), 1);
}

TEST_F(ModulesTest, ShowPrintsOneFunctionOrAll) {
  v1::ShowRequest request;
  request.set_handle(Compile(ModuleSource({1, 2})).handle());
  request.set_stage("script");
  const auto show = [&] { return Show(daemon_->modules(), request, Caller()); };
  EXPECT_THAT(show()->text(), testing::AllOf(HasSubstr("def f0"), HasSubstr("def f1")));
  request.set_kernel("f1");
  EXPECT_THAT(show()->text(), testing::AllOf(Not(HasSubstr("def f0")), HasSubstr("def f1")));
  request.set_kernel("f2");
  EXPECT_EQ(show().status().message(), "the module has no kernel 'f2'; it has f0, f1");
}

TEST_F(ModulesTest, AWorkerThatDiedIdleCostsNoJob) {
  Compile(AddSource("add", 1));
  for (const pid_t worker : Children("kiln-worker")) kill(worker, SIGKILL);
  EXPECT_THAT(Origins(Compile(AddSource("add", 2))), ElementsAre(v1::ORIGIN_COMPILED));
}

TEST_F(ModulesTest, NoChildOutlivesTheDaemon) {
  Compile(AddSource());
  EXPECT_THAT(Children("kiln-worker"), Not(IsEmpty()));
  EXPECT_THAT(Children("kiln-executor"), Not(IsEmpty()));
  daemon_.reset();
  EXPECT_THAT(Children("kiln-worker"), IsEmpty());
  EXPECT_THAT(Children("kiln-executor"), IsEmpty());
}

// A source that keeps a worker reading for a good while.
std::string SlowSource() {
  std::string source = AddSource("slow");
  for (int line = 0; line < 200'000; ++line) absl::StrAppend(&source, "    B[0] = ", line, "\n");
  return source;
}

TEST_F(ModulesTest, AJobPastALimitIsKilledAndRemembered) {
  config_.compile.timeout = absl::Milliseconds(1);
  Restart();
  EXPECT_THAT(TryCompile(SlowSource()).status().message(), HasSubstr("--compile-timeout"));
  EXPECT_THAT(Children("kiln-worker"), IsEmpty());
  daemon_->Stop();  // So that only what was remembered can name the limit.
  EXPECT_THAT(TryCompile(SlowSource()).status().message(), HasSubstr("--compile-timeout"));

  config_.compile = {.memory = 1 << 20};
  Restart();
  EXPECT_THAT(TryCompile(SlowSource()).status().message(), HasSubstr("--compile-memory"));
}

TEST_F(ModulesTest, AStuckWorkerDelaysNoHitAndItsCrashFailsOneJob) {
  config_.compile = {.workers = 1, .max_queue = 0};
  Compile(AddSource());
  Restart();
  auto stuck = std::async(std::launch::async, [&] { return TryCompile(SlowSource()); });
  Await([] { return !Children("kiln-worker").empty(); });
  const pid_t worker = Children("kiln-worker")[0];
  kill(worker, SIGSTOP);

  EXPECT_THAT(Origins(Compile(AddSource())), ElementsAre(v1::ORIGIN_DISK));
  // The source is known, so this needs only the other lane.
  EXPECT_THAT(Origins(Compile(AddSource(), "interpreter")), ElementsAre(v1::ORIGIN_COMPILED));
  EXPECT_THAT(TryCompile(AddSource("new")).status().message(), HasSubstr("--max-queue"));

  kill(worker, SIGKILL);
  EXPECT_THAT(stuck.get().status().message(), HasSubstr("the compiler crashed with SIGKILL"));
  EXPECT_THAT(Origins(Compile(AddSource("new"))), ElementsAre(v1::ORIGIN_MEMORY));
}

}  // namespace
}  // namespace kiln::server
