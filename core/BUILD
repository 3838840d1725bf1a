package(default_visibility = [
    "//core:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "cpu_target",
    hdrs = ["cpu_target.h"],
)

cc_library(
    name = "gpu_target",
    hdrs = ["gpu_target.h"],
)

cc_library(
    name = "gpu_code",
    srcs = ["gpu_code.cc"],
    hdrs = ["gpu_code.h"],
    deps = [
        ":gpu_target",
        "//core/ir",
    ],
)

cc_library(
    name = "size_writer",
    srcs = ["size_writer.cc"],
    hdrs = ["size_writer.h"],
    deps = [
        "//core/ir",
        "//proto:kernel",
    ],
)

cc_library(
    name = "signature",
    srcs = ["signature.cc"],
    hdrs = ["signature.h"],
    deps = [
        ":size_writer",
        "//core/ir",
        "//proto:kernel",
    ],
)

cc_library(
    name = "compiler",
    srcs = glob(["compiler/*"]),
    hdrs = ["compiler.h"],
    visibility = [
        "//server/worker:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        ":signature",
        "//base:status_macros",
        "//core/analysis",
        "//core/codegen/cpu",
        "//core/codegen/cuda",
        "//core/codegen/cuda:nvrtc",
        "//core/formats",
        "//core/formats:printer",
        "//core/formats/print",
        "//core/formats/protobuf",
        "//core/ir:error_codes",
        "//core/mesh",
        "//core/passes",
        "//core/program",
        "//core/runtime:signature",
        "//core/schedule:choices",
        "//proto:inspect",
        "//proto:kernel",
    ],
)

cc_library(
    name = "operator_table",
    srcs = ["operator_table.cc"],
    hdrs = ["operator_table.h"],
    visibility = [
        "//server/worker:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//core/ir",
        "//proto:inspect",
    ],
)
