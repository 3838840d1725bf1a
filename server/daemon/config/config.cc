#include "server/daemon/config/config.h"

#include <cstdio>

#include "absl/strings/match.h"
#include "base/command_line/completion.h"
#include "base/command_line/examples.h"
#include "base/status_macros.h"
#include "base/version.h"
#include "server/common/resources.h"
#include "server/daemon/config/settings.h"

namespace kiln::server {
namespace {

constexpr absl::Duration kAttachedIdleTimeout = absl::Minutes(30);

constexpr char kExitCodes[] = R"(EXIT CODES:
  0  It was told to stop, or was idle for too long
  1  It could not start to serve
  2  A bad flag, variable or config file)";

std::filesystem::path DefaultCacheDir() {
  if (const auto cache = Variable("XDG_CACHE_HOME"); !cache.empty()) return cache + "/kiln/cache";
  if (const auto home = Variable("HOME"); !home.empty()) return home + "/.cache/kiln/cache";
  return {};
}

// Settings that are read only once all are known.
struct Pending {
  std::filesystem::path file;
  std::string listen;
  std::string http;
  std::string cluster_url;
  std::string cluster_password;
};

void DeclareProcess(Settings& settings, Config& config, Pending& pending) {
  settings.AddPath("--config", pending.file, "A TOML file whose keys are these flags");
  settings.Add("--listen", pending.listen, "unix:PATH or HOST:PORT; by default, the user's socket")
      ->envname("KILN_ADDRESS");
  settings.Add("--http", pending.http,
               "HOST:PORT for the dashboard, /metrics, /healthz and /readyz");
  settings
      .AddSeconds("--idle-timeout", config.idle_timeout,
                  "Exit when idle this long; by default never, or 1800 with --attach")
      ->default_str("");
  settings.AddSeconds("--drain-timeout", config.drain_timeout, "How long SIGTERM lets calls go on");
  settings.AddSwitch("--no-mailbox", config.no_mailbox, "Share no memory with clients");
  settings.AddSwitch("--no-cuda-graphs", config.no_cuda_graphs, "Queue GPU launches one by one");
  settings.Add("--log-level", config.log_level, "The least severe messages to log")
      ->check(CLI::IsMember({"debug", "info", "warn", "error"}));
  settings.Add("--log-format", config.log_format, "How to write the log")
      ->check(CLI::IsMember({"json", "text"}));
}

void DeclareAccess(Settings& settings, Config& config) {
  AccessSettings& access = config.access;
  settings.AddPath("--tls-cert", access.tls_cert, "The daemon's certificate chain, as PEM");
  settings.AddPath("--tls-key", access.tls_key, "Its private key");
  settings.AddPath("--tls-client-ca", access.tls_client_ca, "Admit only clients that it certified");
  settings.AddSecret("--token", access.token, "A bearer token with every right");
  settings.AddPath("--tokens", access.tokens_file, "A TOML file of tenants' tokens and rights");
  settings.AddSwitch("--insecure", config.insecure, "Go beyond loopback without protection");
  settings
      .Add("--mesh-network", config.mesh_network,
           "Let meshes reach other hosts, in clear, through these devices or `all`")
      ->type_name("DEVICES");
}

void DeclareCache(Settings& settings, Config& config, Pending& pending) {
  settings.AddPath("--cache-dir", config.cache_dir, "Where the cache lives");
  settings.AddSize("--cache-size", config.disk_cache.bytes, "The cache's budget on disk");
  settings.AddSize("--cache-memory", config.memory_cache.bytes, "The cache's budget in memory");
  settings.Add("--cache-entries", config.disk_cache.entries, "The most entries in each of the two");
  settings.AddSwitch("--cache-only", config.cache_only, "Never compile: a miss is an error");
  settings.AddCount("--rebuild", config.rebuild, "Kernels to compile again after an upgrade", 0);

  ClusterSettings& cluster = config.cluster;
  settings.Add("--cluster-cache", pending.cluster_url, "redis://HOST:PORT, or rediss:// for TLS");
  settings.AddSecret("--cluster-secret", cluster.secret, "The key of the entries' MACs");
  settings.AddSecret("--cluster-password", pending.cluster_password, "The store's password");
  settings.AddPath("--cluster-ca", cluster.ca_file, "Who certified the store; else the system's");
  settings.AddSeconds("--cluster-timeout", cluster.timeout, "The longest wait for the store");
  settings.AddSeconds("--cluster-lease", cluster.lease, "How long a dead daemon keeps a key");
  settings.AddSeconds("--cluster-expiry", cluster.expiry, "How long an unused entry stays there")
      ->default_str("30 days");
}

void DeclareLimits(Settings& settings, Config& config) {
  WorkerLimits& compile = config.compile;
  settings.AddCount("--workers", compile.workers, "How many compiles run at once");
  settings.AddCount("--worker-jobs", compile.jobs, "Replace a worker after this many jobs");
  settings.AddCount("--max-queue", compile.max_queue, "How many jobs may wait for a worker", 0);
  settings.AddSize("--max-source", config.max_source, "The largest source");
  settings.AddSeconds("--compile-timeout", compile.timeout, "The longest compile");
  settings.AddSize("--compile-memory", compile.memory, "The most memory for a compile");

  SessionLimits& session = config.session;
  settings.AddCount("--max-sessions", session.max_sessions, "How many sessions may be open");
  settings.AddSeconds("--launch-timeout", session.launch_timeout, "The longest launch");
  settings.AddSize("--session-memory", session.memory, "The most memory for a session");
  settings.AddSize("--total-memory", config.total_memory,
                   "The most for the daemon and its children");

  settings.AddCount("--tenant-sessions", session.tenant_sessions, "The most for one tenant")
      ->default_str("");
  settings
      .Add("--tenant-rate", config.access.tenant_rate, "The most calls a second for one tenant")
      ->check(CLI::Range(1e-3, 1e9).description(""))
      ->default_str("");
}

absl::Status Refuse(const auto&... words) {
  return absl::InvalidArgumentError(absl::StrCat(words...));
}

absl::Status ResolveCluster(const Pending& pending, Config& config) {
  if (pending.cluster_url.empty()) return absl::OkStatus();
  KILN_ASSIGN_OR_RETURN(RedisAddress address, RedisAddress::Parse(pending.cluster_url));
  if (!pending.cluster_password.empty()) address.password = pending.cluster_password;
  if (config.cluster.secret.empty() && !IsLoopback(address.host) && !config.insecure) {
    return Refuse("whoever can write to ", address.ToString(), " could run code here. Give every ",
                  "daemon one KILN_CLUSTER_SECRET, or pass --insecure if the store is trusted");
  }
  config.cluster.address = std::move(address);
  return absl::OkStatus();
}

absl::Status ResolveAddresses(const Pending& pending, Config& config) {
  AccessSettings& access = config.access;
  if (config.mode == Config::Mode::kServe && pending.listen.empty() && access.has_tls()) {
    return Refuse("--tls-cert needs an address to serve on, such as --listen 0.0.0.0:7433");
  }
  if (config.mode != Config::Mode::kServe || pending.listen.empty()) {
    // The socket's directory guards the user's daemon. A token in its environment is for another.
    access = {.tenant_rate = access.tenant_rate};
    if (config.mode != Config::Mode::kServe) return absl::OkStatus();
  } else {
    if (absl::StrContains(pending.listen, ',') && !pending.listen.starts_with("unix:")) {
      return Refuse("--listen, or its variable KILN_ADDRESS, takes one address, not '",
                    pending.listen, "'");
    }
    KILN_ASSIGN_OR_RETURN(config.listen, Address::Parse(pending.listen));
  }
  // In an operator's shell it is a client's, and must not gain every right or outlive its removal.
  if (!access.tokens_file.empty() &&
      access.token == absl::StripAsciiWhitespace(Variable("KILN_TOKEN"))) {
    access.token.clear();
  }
  if (!pending.http.empty()) {
    KILN_ASSIGN_OR_RETURN(config.http, Address::Parse(pending.http));
    if (!config.http->socket.empty()) return Refuse("--http takes HOST:PORT");
  }

  if (access.has_tls() == access.tls_key.empty()) {
    return Refuse("--tls-cert and --tls-key go together");
  }
  if (!access.tls_client_ca.empty() && !access.has_tls()) {
    return Refuse("--tls-client-ca needs --tls-cert and --tls-key");
  }
  if (config.insecure || (access.has_tls() && access.has_tokens()) ||
      !access.tls_client_ca.empty()) {
    return absl::OkStatus();
  }
  for (const std::optional<Address>& address : {config.listen, config.http}) {
    if (!address || address->IsLocal()) continue;
    return Refuse("cannot listen on '", address->ToString(),
                  "': beyond loopback, the daemon needs ",
                  "TLS (--tls-cert and --tls-key) and credentials (--tokens, --token or ",
                  "--tls-client-ca). Pass --insecure if the network is trusted");
  }
  return absl::OkStatus();
}

absl::Status Resolve(const Pending& pending, Config& config) {
  if (config.cache_dir.empty())
    return Refuse("--cache-dir is empty, or has no default for lack of HOME");
  // With no trailing slash, since it enters the name of the user's socket.
  config.cache_dir =
      std::filesystem::absolute(config.cache_dir / ".").lexically_normal().parent_path();
  config.memory_cache.entries = config.disk_cache.entries;
  KILN_RETURN_IF_ERROR(ResolveCluster(pending, config));
  return ResolveAddresses(pending, config);
}

}  // namespace

std::variant<Config, int> ParseConfig(int argc, const char* const* argv) {
  Config config;
  config.cache_dir = DefaultCacheDir();
  config.compile.workers = UsableCpus();
  config.session.memory = UsableMemory() / 2;
  config.total_memory = UsableMemory() / 10 * 9;

  CLI::App app("Compiles, caches and launches tensor kernels.", "kilnd");
  SetExamples(
      app,
      {"kilnd --listen 127.0.0.1:7433 --cache-dir cache --log-format text",
       "kilnd --listen 0.0.0.0:7433 --tls-cert tls.crt --tls-key tls.key --tokens tokens.toml",
       "kilnd --config kilnd.toml --cluster-cache redis://127.0.0.1:6379"},
      kExitCodes);
  app.set_version_flag("--version", absl::StrCat("kilnd ", kVersion));
  CLI::Option* attach = app.add_flag_callback(
      "--attach", [&] { config.mode = Config::Mode::kAttach; },
      "Start the user's daemon unless it runs, print its address and exit");
  app.add_flag_callback(
         "--print-address", [&] { config.mode = Config::Mode::kPrintAddress; },
         "Print the address of the user's daemon and exit")
      ->excludes(attach);
  Settings settings(app);
  Pending pending;
  DeclareProcess(settings, config, pending);
  app.option_defaults()->group("ACCESS");
  DeclareAccess(settings, config);
  app.option_defaults()->group("CACHE");
  DeclareCache(settings, config, pending);
  app.option_defaults()->group("LIMITS");
  DeclareLimits(settings, config);
  if (AnswerCompletion(app, argc, argv)) return 0;

  try {
    app.parse(argc, argv);
    settings.RefuseBadVariables();
    if (!pending.file.empty()) settings.ReadFile(pending.file);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  if (config.mode == Config::Mode::kAttach && app["--idle-timeout"]->empty()) {
    config.idle_timeout = kAttachedIdleTimeout;
  }
  if (const absl::Status status = Resolve(pending, config); !status.ok()) {
    std::fprintf(stderr, "kilnd: %s\n", std::string(status.message()).c_str());
    return 2;
  }
  return config;
}

}  // namespace kiln::server
