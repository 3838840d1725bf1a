# The headers in this folder are public, and the bundle has them. Those in internal/ are not.

cc_library(
    name = "array",
    srcs = ["array.cc"],
    hdrs = [
        "array.h",
        "dtype.h",
    ],
    visibility = [
        "//client:__subpackages__",
        "//tools/package:__pkg__",
    ],
    deps = ["@deps//:absl"],
)

_SUPPORT_SOURCES = [
    "internal/files.cc",
    "internal/user_daemon.cc",
]

_SUPPORT_HEADERS = [
    "internal/files.h",
    "internal/names.h",
    "internal/user_daemon.h",
    "internal/variables.h",
]

# What the command shares of the internals.
cc_library(
    name = "support",
    srcs = _SUPPORT_SOURCES,
    hdrs = _SUPPORT_HEADERS,
    visibility = [
        "//client/cli:__pkg__",
        "//tests/client:__pkg__",
    ],
    deps = [
        "//base:status_macros",
        "@deps//:absl",
    ],
)

cc_library(
    name = "client",
    srcs = [
        "cache.cc",
        "client.cc",
        "constant.cc",
        "errors.cc",
        "library.cc",
        "linking.cc",
        "mesh.cc",
        "module.cc",
        "program.cc",
        "source.cc",
    ] + glob(
        ["internal/*"],
        exclude = _SUPPORT_SOURCES + _SUPPORT_HEADERS,
    ),
    hdrs = [
        "cache.h",
        "client.h",
        "connect_options.h",
        "constant.h",
        "errors.h",
        "inspection.h",
        "library.h",
        "mesh.h",
        "module.h",
        "source.h",
        "tensor.h",
        "tuning.h",
    ],
    linkopts = ["-ldl"],
    visibility = [
        "//client:__subpackages__",
        "//examples:__subpackages__",
        "//tests:__subpackages__",
        "//tools/package:__pkg__",
    ],
    deps = [
        ":array",
        ":support",
        "//base:host_cpu",
        "//base:library_abi",
        "//base:mesh",
        "//base:openssl_lifetime",
        "//base:status_context",
        "//base:status_macros",
        "//base/mailbox",
        "//proto:cache",
        "//proto:dashboard",
        "//proto:library",
        "//proto:mailbox",
        "//proto:service",
        "//proto:tune",
        "@deps//:crypto",
        "@deps//:dlpack",
        "@deps//:grpc",
        "@deps//:zlib",
    ],
)
