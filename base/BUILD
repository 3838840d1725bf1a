cc_library(
    name = "status_macros",
    hdrs = ["status_macros.h"],
    visibility = ["//visibility:public"],
    deps = ["@deps//:absl"],
)

cc_library(
    name = "version",
    hdrs = ["version.h"],
    visibility = ["//visibility:public"],
)

cc_library(
    name = "status_context",
    hdrs = ["status_context.h"],
    visibility = ["//visibility:public"],
    deps = ["@deps//:absl"],
)

cc_library(
    name = "ticket",
    hdrs = ["ticket.h"],
    visibility = ["//visibility:public"],
)

cc_library(
    name = "host_cpu",
    hdrs = ["host_cpu.h"],
    visibility = ["//visibility:public"],
)

cc_library(
    name = "library_abi",
    hdrs = ["library_abi.h"],
    visibility = ["//visibility:public"],
)

cc_library(
    name = "mesh",
    srcs = ["mesh.cc"],
    hdrs = ["mesh.h"],
    visibility = ["//visibility:public"],
    deps = ["@deps//:absl"],
)

cc_library(
    name = "bytes_text",
    hdrs = ["bytes_text.h"],
    visibility = ["//visibility:public"],
    deps = ["@deps//:absl"],
)

cc_library(
    name = "cuda_version",
    hdrs = ["cuda_version.h"],
    visibility = ["//visibility:public"],
)

cc_library(
    name = "openssl_lifetime",
    srcs = ["openssl_lifetime.cc"],
    visibility = ["//visibility:public"],
    deps = ["@deps//:crypto"],
    alwayslink = True,
)
