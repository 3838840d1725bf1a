// Flags, files, tokens, targets, options, addresses and the host's limits.

#include <cstdlib>
#include <filesystem>
#include <string>
#include <variant>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "server/common/resources.h"
#include "server/daemon/config/address.h"
#include "server/daemon/config/config.h"
#include "server/daemon/frontend/tokens.h"
#include "server/daemon/requests/target.h"
#include "tests/server/temporary_directory.h"

namespace kiln::server {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

std::variant<Config, int> Flags(std::vector<const char*> flags) {
  flags.insert(flags.begin(), {"kilnd", "--cache-dir", "/a/../cache/"});
  return ParseConfig(static_cast<int>(flags.size()), flags.data());
}

TEST(ConfigTest, AFlagBeatsItsVariable) {
  setenv("KILN_CACHE_SIZE", "2G", 1);
  EXPECT_EQ(std::get<Config>(Flags({})).disk_cache.bytes, uint64_t{2} << 30);
  const auto config = std::get<Config>(Flags({"--cache-size", "3k", "--launch-timeout", "0.5"}));
  unsetenv("KILN_CACHE_SIZE");
  EXPECT_EQ(config.disk_cache.bytes, 3072);
  EXPECT_EQ(config.session.launch_timeout, absl::Milliseconds(500));
  EXPECT_EQ(config.cache_dir, "/cache");
}

TEST(ConfigTest, OnlyTheUsersDaemonExitsWhenIdle) {
  EXPECT_EQ(std::get<Config>(Flags({})).idle_timeout, absl::InfiniteDuration());
  EXPECT_EQ(std::get<Config>(Flags({"--attach"})).idle_timeout, absl::Minutes(30));
}

TEST(ConfigTest, BadValuesAreRefusedWhereverTheyComeFrom) {
  for (const char* flag : {"--cache-size=-1", "--cache-size=1X", "--cache-entries=-1",
                           "--workers=0", "--launch-timeout=nan"}) {
    EXPECT_TRUE(std::holds_alternative<int>(Flags({flag}))) << flag;
  }
  setenv("KILN_WORKERS", "0", 1);
  EXPECT_TRUE(std::holds_alternative<int>(Flags({})));
  unsetenv("KILN_WORKERS");
}

// What kilnd prints in refusing these flags, or nothing.
std::string Refusal(const std::vector<const char*>& flags) {
  testing::internal::CaptureStderr();
  const bool refused = std::holds_alternative<int>(Flags(flags));
  const std::string said = testing::internal::GetCapturedStderr();
  return refused ? said : "";
}

TEST(ConfigTest, AFileComesLastAndItsPathsAreBesideIt) {
  const TemporaryDirectory directory;
  const std::string file = directory.path() / "kilnd.toml";
  directory.Write("kilnd.toml",
                  "\xEF\xBB\xBFlisten = '127.0.0.1:1'\r\nworkers = 7\r\n\tmax_queue = 1_000\r\n"
                  "cache-size = \"2G\" # a comment\r\ncache-only = true\r\ninsecure = false\r\n"
                  "launch-timeout = 0.5\r\ntokens = 'tokens.toml'\r\n[cluster]\r\n"
                  "cache = 'redis://localhost'\r\nlease = 9");
  setenv("KILN_CLUSTER_LEASE", "8", 1);
  const auto config = std::get<Config>(Flags({"--config", file.c_str(), "--workers", "3"}));
  unsetenv("KILN_CLUSTER_LEASE");
  EXPECT_EQ(config.compile.workers, 3);
  EXPECT_EQ(config.cluster.lease, absl::Seconds(8));
  EXPECT_EQ(config.cluster.address->host, "localhost");
  EXPECT_EQ(config.compile.max_queue, 1000);
  EXPECT_EQ(config.disk_cache.bytes, uint64_t{2} << 30);
  EXPECT_EQ(config.session.launch_timeout, absl::Milliseconds(500));
  EXPECT_EQ(config.access.tokens_file, directory.path() / "tokens.toml");
  EXPECT_TRUE(config.cache_only);
  EXPECT_FALSE(config.insecure);
}

TEST(ConfigTest, AMistakeInAFileIsRefusedByItsLine) {
  const TemporaryDirectory directory;
  const std::string file = directory.path() / "kilnd.toml";
  EXPECT_THAT(Refusal({"--config", file.c_str()}), HasSubstr("No such file"));
  EXPECT_THAT(Refusal({"--config", directory.path().c_str()}), HasSubstr("Is a directory"));
  for (const char* line :
       {"wrokers = 1", "workers = 0", "workers = [1, 2]", "workers = ", "attach = true",
        "insecure = 'perhaps'", "token = ''", "tls-key = '~/key'"}) {
    directory.Write("kilnd.toml", std::string("\n") + line);
    EXPECT_THAT(Refusal({"--config", file.c_str()}), HasSubstr("kilnd.toml:2")) << line;
  }
  for (const char* misplaced :
       {"[[tokens]]\ntoken = 'hunter2'", "[tokens.ci]\ntoken = 'hunter2'"}) {
    directory.Write("kilnd.toml", misplaced);
    EXPECT_THAT(Refusal({"--config", file.c_str()}),
                AllOf(HasSubstr("the path of a file"), Not(HasSubstr("hunter2"))));
  }
  directory.Write("kilnd.toml", "");
  EXPECT_EQ(Refusal({"--config", file.c_str()}), "");
}

TEST(ConfigTest, AClientsVariablesGiveNoRightAndNoBadAdvice) {
  setenv("KILN_TOKEN", "a client's", 1);
  EXPECT_EQ(std::get<Config>(Flags({"--listen=localhost:1"})).access.token, "a client's");
  EXPECT_EQ(std::get<Config>(Flags({"--listen=localhost:1", "--tokens=t"})).access.token, "");
  unsetenv("KILN_TOKEN");
  EXPECT_THAT(Refusal({"--listen=localhost:1,localhost:2"}), HasSubstr("takes one address"));
}

// Nothing here listens or connects.
TEST(ConfigTest, BeyondLoopbackTakesTlsAndCredentials) {
  const char* const open = "--listen=0.0.0.0:7433";
  const char* const cert = "--tls-cert=c";
  const char* const key = "--tls-key=k";
  for (const std::vector<const char*>& flags : {std::vector{open},
                                                {open, "--token=t"},
                                                {open, cert, key},
                                                {"--listen=localhost:1", "--http=0.0.0.0:2"},
                                                {"--cluster-cache=redis://store.invalid"}}) {
    EXPECT_THAT(Refusal(flags), HasSubstr("--insecure"));
  }
  EXPECT_THAT(Refusal({open, cert, "--insecure"}), HasSubstr("--tls-key"));
  EXPECT_THAT(Refusal({open, "--tls-client-ca=a"}), HasSubstr("needs --tls-cert"));
  EXPECT_EQ(Refusal({open, "--insecure"}), "");
  EXPECT_EQ(Refusal({open, cert, key, "--token=t", "--http=0.0.0.0:2"}), "");
  EXPECT_EQ(Refusal({open, cert, key, "--tls-client-ca=a"}), "");
  EXPECT_EQ(Refusal({"--cluster-cache=redis://store.invalid", "--cluster-secret=s"}), "");
}

TEST(TokensTest, AFileGivesEachTenantItsRightsAndMayChange) {
  const TemporaryDirectory directory;
  const std::filesystem::path file = directory.path() / "tokens.toml";
  directory.Write("tokens.toml", "[ci]\ntoken = ['old', 'new']\nrights = ['compile', 'admin']");
  const auto tokens = Tokens::Load({.token = "root", .tokens_file = file}).value();
  EXPECT_EQ(tokens->Identify("Bearer old")->name, "ci");
  EXPECT_EQ(tokens->Identify("bearer new")->rights, kCompile | kAdmin);
  EXPECT_EQ(tokens->Identify("Bearer root")->rights, kEveryRight);
  for (const char* bad : {"", "new", "Bearer ", "Bearer ne", "Basic new"}) {
    EXPECT_TRUE(absl::IsUnauthenticated(tokens->Identify(bad).status())) << bad;
  }

  const auto rewrite = [&](std::string_view text) {
    const auto before = std::filesystem::last_write_time(file);
    // A file's clock moves in steps.
    while (std::filesystem::last_write_time(file) == before) directory.Write("tokens.toml", text);
    tokens->Reload();
  };
  rewrite("[ci]\ntoken = 'new'\nrights = 'compile'");
  EXPECT_FALSE(tokens->Identify("Bearer old").ok());
  rewrite("[ci]\ntoken = 'new'\nrights = []");
  EXPECT_FALSE(Require(*tokens->Identify("Bearer new"), kEveryRight, "Status").ok());
  rewrite("[ci]\ntoken = 'new'\nrights = 'compile'\n[gone]\ntoken = []\nrights = 'admin'");
  for (const char* bad :
       {"", "[ci", "[a]\ntoken = 99999999999999999999999", "hunter2 = 1", "[a]\ntoken = 'hunter2'",
        "[a]\nrights = 'admin'", "[a]\ntoken = 'hunter2'\nrights = 'root'",
        "[a]\ntoken = 'hunter2 x'\nrights = 'admin'",
        "a = {token = 'hunter2', rights = 'admin'}\nb = {token = 'hunter2', rights = 'launch'}"}) {
    rewrite(bad);
    EXPECT_EQ(tokens->Identify("Bearer new")->rights, kCompile) << bad;
    EXPECT_THAT(Tokens::Load({.tokens_file = file}).status().message(),
                AllOf(HasSubstr("tokens.toml"), Not(ContainsRegex("hunter2|99999999"))));
  }
}

std::string Normal(std::string_view spelling) {
  const absl::StatusOr<std::string> target = NormalizeTarget(spelling);
  return target.ok() ? *target : target.status().ToString();
}

TEST(TargetTest, EverySpellingComesToOneForm) {
  for (const char* host : {"", "cpu", " llvm\r\n", "cpu:native", "llvm -num-cores 4 -keys=cpu",
                           R"({"kind":"llvm","keys":["cpu"],"mtriple":"x86_64-pc-linux-gnu"})"}) {
    EXPECT_EQ(Normal(host), "cpu") << host;
  }
  for (const char* named : {"cpu:znver3", "llvm -mcpu=znver3", "llvm\t--mcpu znver3",
                            R"({"kind": "llvm", "mcpu": "znver3", "num-cores": 8})"}) {
    EXPECT_EQ(Normal(named), "cpu:znver3") << named;
  }
  EXPECT_EQ(Normal("interpreter"), "interpreter");
}

TEST(TargetTest, EverySpellingOfAGpuComesToOneForm) {
  for (const char* own : {"cuda", "cuda:native", R"({"kind": "cuda"})"}) {
    EXPECT_EQ(Normal(own), "cuda") << own;
  }
  for (const char* named :
       {"cuda:sm_90a", "cuda -arch=sm_90a -max_num_threads=1024", "nvidia/nvidia-h100",
        R"({"kind":"cuda","tag":"","keys":["cuda","gpu"],"max_num_threads":1024,"arch":"sm_90a",
            "registers_per_block":65536,"thread_warp_size":32,"max_shared_memory_per_block":49152,
            "l2_cache_size_bytes":52428800,"max_threads_per_block":1024,"host":{"kind":"llvm"}})"}) {
    EXPECT_EQ(Normal(named), "cuda:sm_90a") << named;
  }
  EXPECT_EQ(Normal("nvidia/nvidia-a100"), "cuda:sm_80");
  EXPECT_EQ(Normal("nvidia/nvidia-a10"), "cuda:sm_86");
  EXPECT_EQ(Normal("sim"), "sim");
}

TEST(TargetTest, RefusalsNameTheCause) {
  for (const char* gpu : {"cuda:", "cuda:hopper", "cuda:sm_", "cuda:sm_090", "cuda:sm_90a,-G"}) {
    EXPECT_THAT(Normal(gpu), HasSubstr("not a GPU architecture")) << gpu;
  }
  EXPECT_THAT(Normal("cuda:1"), HasSubstr("--gpu"));
  EXPECT_THAT(Normal("cuda -maxrregcount=32"), HasSubstr("'maxrregcount'"));
  EXPECT_THAT(Normal("sim:sm_80"), HasSubstr("unknown target"));
  EXPECT_THAT(Normal("tpu"), HasSubstr("unknown target 'tpu'"));
  EXPECT_THAT(Normal("cpu:"), HasSubstr("empty name"));
  EXPECT_THAT(Normal("llvm -mattr=+avx2"), HasSubstr("'mattr'"));
  EXPECT_THAT(Normal("llvm -mtriple=aarch64-linux-gnu"), HasSubstr("aarch64"));
  EXPECT_THAT(Normal(R"({"kind": )"), HasSubstr("not valid JSON"));
  EXPECT_THAT(Normal("{}"), HasSubstr("no \"kind\""));
}

TEST(TargetTest, UnsetOptionsEqualTheirDefaults) {
  v1::Options spelled;
  spelled.set_opt(2);
  spelled.set_check(v1::BOUNDS_CHECK_DATA);
  EXPECT_EQ(NormalizeOptions({}, "cpu")->SerializeAsString(), spelled.SerializeAsString());
  EXPECT_EQ(NormalizeOptions({}, "sim")->check(), v1::BOUNDS_CHECK_ALL);
  EXPECT_EQ(NormalizeOptions(spelled, "sim")->check(), v1::BOUNDS_CHECK_DATA);
  spelled.set_opt(3);
  EXPECT_EQ(NormalizeOptions(spelled, "cpu").status().message(), "opt must be 1 or 2, not 3");
}

TEST(AddressTest, IsASocketOrAHostAndAPort) {
  for (const char* local : {"127.0.0.1:7433", "localhost:0", "[::1]:80", "unix:/tmp/a b.sock"}) {
    EXPECT_EQ(Address::Parse(local)->ToString(), local);
    EXPECT_TRUE(Address::Parse(local)->IsLocal());
  }
  for (const char* open : {"0.0.0.0:7433", "[::]:7433", "127.example.com:1"}) {
    EXPECT_FALSE(Address::Parse(open)->IsLocal());
  }
  for (const char* bad : {"localhost", ":80", "localhost:65536", "localhost:http", "unix:"}) {
    EXPECT_FALSE(Address::Parse(bad).ok()) << bad;
  }
}

TEST(AddressTest, TheUsersSocketIsPrivateAndPerBuildAndCache) {
  const TemporaryDirectory runtime;
  setenv("XDG_RUNTIME_DIR", runtime.path().c_str(), 1);
  const std::filesystem::path socket = Address::ForUser("build", "/cache")->socket;
  EXPECT_EQ(socket.parent_path(), runtime.path() / "kiln");
  EXPECT_NE(Address::ForUser("other", "/cache")->socket, socket);
  EXPECT_NE(Address::ForUser("build", "/other")->socket, socket);
  std::filesystem::permissions(socket.parent_path(), std::filesystem::perms::all);
  EXPECT_THAT(Address::ForUser("build", "/cache").status().message(), HasSubstr("0700"));
}

TEST(ResourcesTest, TheTightestControlGroupWins) {
  const TemporaryDirectory v2;
  v2.Write("proc/self/cgroup", "0::/pod/container\n");
  v2.Write("sys/fs/cgroup/pod/cpu.max", "50000 100000\n");
  v2.Write("sys/fs/cgroup/pod/memory.max", "max\n");
  v2.Write("sys/fs/cgroup/pod/container/cpu.max", "max 100000\n");
  v2.Write("sys/fs/cgroup/pod/container/memory.max", "4096\n");
  EXPECT_EQ(UsableCpus(v2.path()), 1);
  EXPECT_EQ(UsableMemory(v2.path()), 4096);

  const TemporaryDirectory v1;
  v1.Write("proc/self/cgroup", "4:memory:/job\n1:cpu,cpuacct:/\n");
  v1.Write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "100000\n");
  v1.Write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  v1.Write("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "8192\n");
  EXPECT_EQ(UsableCpus(v1.path()), 1);
  EXPECT_EQ(UsableMemory(v1.path()), 8192);
}

}  // namespace
}  // namespace kiln::server
