package(default_visibility = [
    "//core:__subpackages__",
    "//server/executor:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "abi",
    hdrs = ["abi.h"],
)

cc_library(
    name = "signature",
    srcs = ["signature.cc"],
    hdrs = ["signature.h"],
    visibility = [
        "//server:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = ["//proto:kernel"],
)

cc_library(
    name = "layout",
    srcs = ["layout.cc"],
    hdrs = ["layout.h"],
    visibility = [
        "//server:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        ":abi",
        "@deps//:absl",
    ],
)

cc_library(
    name = "arguments",
    srcs = ["arguments.cc"],
    hdrs = ["arguments.h"],
    deps = [
        ":layout",
        ":signature",
        "//core/ir:type",
        "//proto:kernel",
    ],
)

cc_library(
    name = "fault",
    srcs = ["fault.cc"],
    hdrs = ["fault.h"],
    deps = [
        ":abi",
        ":signature",
        "//proto:kernel",
    ],
)

cc_library(
    name = "symbols",
    srcs = ["symbols.cc"],
    hdrs = ["symbols.h"],
    linkopts = ["-ldl"],
    deps = ["//core/ir"],
)
