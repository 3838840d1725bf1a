package(default_visibility = [
    "//core:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "formats",
    srcs = [
        "canonical.cc",
        "compare.cc",
        "sketch.cc",
        "source.cc",
    ],
    hdrs = [
        "canonical.h",
        "compare.h",
        "sketch.h",
        "source.h",
    ],
    deps = [
        ":printer",
        "//core/formats/common:diagnostics",
        "//core/formats/graph",
        "//core/formats/json",
        "//core/formats/normal",
        "//core/formats/protobuf",
        "//core/formats/script",
        "//core/ir",
        "//core/ir:error_codes",
        "//core/ir:verifier",
        "//proto:kernel",
    ],
)

cc_library(
    name = "printer",
    srcs = [
        "dump.cc",
        "printer.cc",
    ],
    hdrs = [
        "dump.h",
        "printer.h",
    ],
    deps = [
        "//core/formats/common:python",
        "//core/formats/print",
        "//core/ir",
    ],
)
