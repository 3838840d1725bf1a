package(default_visibility = ["//client:__subpackages__"])

cc_library(
    name = "array",
    srcs = ["array.cc"],
    hdrs = [
        "array.h",
        "dtype.h",
    ],
    deps = ["@deps//:absl"],
)

cc_library(
    name = "client",
    srcs = [
        "call.cc",
        "call.h",
        "channel.cc",
        "channel.h",
        "client.cc",
        "connection.cc",
        "connection.h",
        "constant.cc",
        "errors.cc",
        "kernel_state.h",
        "module.cc",
        "session.cc",
        "session.h",
        "source.cc",
        "user_daemon.cc",
        "user_daemon.h",
        "wire_errors.h",
    ],
    hdrs = [
        "client.h",
        "constant.h",
        "errors.h",
        "inspection.h",
        "module.h",
        "source.h",
        "tensor.h",
    ],
    visibility = [
        "//client:__subpackages__",
        "//examples:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        ":array",
        "//base:status_macros",
        "//proto:service",
        "@deps//:zlib",
    ],
)
