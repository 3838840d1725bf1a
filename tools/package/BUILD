load(":parts.bzl", "package_parts")
load(":shared_library.bzl", "shared_library")

_PROGRAMS = [
    "//client/cli:kiln",
    "//server:kiln-executor",
    "//server:kiln-worker",
    "//server:kilnd",
]

_CPP_CLIENT = [
    "//client/cpp:client",
    "//client/cpp/builder",
]

shared_library(
    name = "kiln",
    deps = _CPP_CLIENT,
)

package_parts(
    name = "wheel",
    programs = _PROGRAMS,
    python = ["//client/python"],
)

package_parts(
    name = "bundle",
    headers = _CPP_CLIENT + ["//client/cpp:array"],
    libraries = [":kiln"],
    programs = _PROGRAMS,
)
