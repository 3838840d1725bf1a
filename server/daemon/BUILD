package(default_visibility = ["//tests/server:__pkg__"])

cc_library(
    name = "daemon",
    srcs = [
        "address.cc",
        "caching_compiler.cc",
        "child.cc",
        "config.cc",
        "daemon.cc",
        "executor_pool.cc",
        "host_tensor.cc",
        "modules.cc",
        "program.cc",
        "refusals.cc",
        "run.cc",
        "session.cc",
        "target.cc",
        "worker_pool.cc",
    ],
    hdrs = [
        "address.h",
        "caching_compiler.h",
        "child.h",
        "config.h",
        "daemon.h",
        "executor_pool.h",
        "host_tensor.h",
        "modules.h",
        "program.h",
        "refusals.h",
        "run.h",
        "session.h",
        "stopwatch.h",
        "target.h",
        "worker_pool.h",
    ],
    deps = [
        "//core/ir:type",
        "//core/runtime:layout",
        "//core/runtime:signature",
        "//proto:internal",
        "//proto:service",
        "//server/cache",
        "//server/common",
        "//server/common:hash",
        "@deps//:cli11",
        "@deps//:rapidjson",
        "@deps//:spdlog",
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
    name = "main",
    srcs = [
        "attach.cc",
        "attach.h",
        "grpc_server.cc",
        "grpc_server.h",
        "main.cc",
    ],
    visibility = ["//server:__pkg__"],
    deps = [
        ":daemon",
        ":health_descriptor",
        "//proto:service",
        "//server/common",
        "@deps//:grpc_reflection",
        "@deps//:spdlog",
    ],
)
