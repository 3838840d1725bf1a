cc_test(
    name = "formats_test",
    size = "small",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    data = glob(["data/*"]),
    deps = [
        "//core/formats",
        "//core/formats:printer",
        "//core/ir",
        "//proto:ir",
        "@deps//:gtest",
    ],
)
