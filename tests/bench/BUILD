cc_binary(
    name = "digest_timer",
    srcs = ["digest_timer.cc"],
    deps = ["//core/formats"],
)

cc_binary(
    name = "empty_service",
    srcs = ["empty_service.cc"],
    deps = ["//proto:service_stubs"],
)

cc_binary(
    name = "hit_timer",
    srcs = ["hit_timer.cc"],
    deps = [
        "//base:status_macros",
        "//client/cpp:client",
    ],
)

cc_binary(
    name = "launch_timer",
    srcs = ["launch_timer.cc"],
    deps = [
        "//base:status_macros",
        "//client/cpp:client",
    ],
)

cc_binary(
    name = "ceiling_timer",
    srcs = ["ceiling_timer.cc"],
    linkopts = ["-pthread"],
)
