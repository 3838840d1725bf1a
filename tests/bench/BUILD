cc_binary(
    name = "digest_timer",
    srcs = ["digest_timer.cc"],
    deps = ["//core/formats"],
)
