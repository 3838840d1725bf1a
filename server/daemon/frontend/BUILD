package(default_visibility = [
    "//server/daemon:__pkg__",
    "//tests/server:__pkg__",
])

cc_library(
    name = "access",
    srcs = [
        "expansion.cc",
        "passes.cc",
        "tls_acceptor.cc",
        "tls_files.cc",
        "tokens.cc",
    ],
    hdrs = [
        "expansion.h",
        "passes.h",
        "rate_limit.h",
        "tls_acceptor.h",
        "tls_files.h",
        "tokens.h",
    ],
    deps = [
        "//base:status_macros",
        "//base:ticket",
        "//server/common",
        "//server/common:hash",
        "//server/daemon/config",
        "//server/daemon/requests",
        "@deps//:spdlog",
        "@deps//:ssl",
    ],
)

genrule(
    name = "health_sources",
    srcs = ["health.proto"],
    outs = [
        "health.pb.cc",
        "health.pb.h",
    ],
    cmd = "$(location @deps//:bin/protoc) --cpp_out=$(BINDIR) $<",
    tools = ["@deps//:bin/protoc"],
)

# Nothing calls it: being linked is what shows it to reflection.
cc_library(
    name = "health_descriptor",
    srcs = [":health_sources"],
    copts = ["-w"],
    deps = ["@deps//:protobuf"],
    alwayslink = True,
)

cc_library(
    name = "frontend",
    srcs = [
        "gate.cc",
        "gate.h",
        "gated_service.h",
        "grpc_server.cc",
        "hang_up.h",
        "http_server.cc",
        "http_server.h",
        "json_call.cc",
        "json_call.h",
        "logging.cc",
        "services.cc",
        "services.h",
        "session_stream.cc",
        "session_stream.h",
        "side_calls.cc",
        "side_calls.h",
        "side_socket.cc",
        "side_socket.h",
        "website.cc",
        "website.h",
    ],
    hdrs = [
        "grpc_server.h",
        "logging.h",
    ],
    deps = [
        ":access",
        ":health_descriptor",
        "//base:status_macros",
        "//base/mailbox",
        "//proto:cache",
        "//proto:dashboard",
        "//proto:mailbox",
        "//proto:service",
        "//server/common",
        "//server/common:hash",
        "//server/daemon",
        "//server/daemon/admin",
        "//server/daemon/config",
        "//server/daemon/dashboard",
        "//server/daemon/dashboard:page",
        "//server/daemon/metrics",
        "//server/daemon/modules",
        "//server/daemon/requests",
        "//server/daemon/sessions",
        "//server/daemon/tuning",
        "@deps//:grpc",
        "@deps//:grpc_reflection",
        "@deps//:httplib",
        "@deps//:rapidjson",
        "@deps//:spdlog",
    ],
)
