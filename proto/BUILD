load(":rules.bzl", "kiln_proto_library")

package(default_visibility = ["//visibility:public"])

kiln_proto_library(name = "ir")

kiln_proto_library(name = "kernel")

kiln_proto_library(name = "mailbox")

kiln_proto_library(
    name = "inspect",
    deps = ["kernel"],
)

kiln_proto_library(
    name = "service",
    stubs = True,
    deps = [
        "inspect",
        "kernel",
    ],
)

kiln_proto_library(
    name = "cache",
    deps = [
        "inspect",
        "kernel",
        "service",
    ],
)

kiln_proto_library(
    name = "library",
    deps = [
        "inspect",
        "kernel",
        "service",
    ],
)

kiln_proto_library(
    name = "tune",
    deps = [
        "inspect",
        "kernel",
        "service",
    ],
)

kiln_proto_library(
    name = "dashboard",
    deps = [
        "cache",
        "inspect",
        "kernel",
        "service",
    ],
)

kiln_proto_library(
    name = "link",
    deps = ["kernel"],
)

kiln_proto_library(
    name = "internal",
    deps = [
        "cache",
        "dashboard",
        "inspect",
        "kernel",
        "link",
        "service",
    ],
)

# For the Python package.
exports_files([
    "kiln/v1/cache.proto",
    "kiln/v1/inspect.proto",
    "kiln/v1/ir.proto",
    "kiln/v1/kernel.proto",
    "kiln/v1/library.proto",
    "kiln/v1/mailbox.proto",
    "kiln/v1/service.proto",
    "kiln/v1/tune.proto",
])
