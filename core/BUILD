package(default_visibility = [
    "//core:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "cpu_target",
    hdrs = ["cpu_target.h"],
)

cc_library(
    name = "compiler",
    srcs = [
        "compiler.cc",
        "signature.cc",
    ],
    hdrs = [
        "compiler.h",
        "signature.h",
    ],
    visibility = [
        "//server/worker:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//core/codegen/cpu",
        "//core/formats",
        "//core/formats:printer",
        "//core/passes",
        "//proto:kernel",
    ],
)
