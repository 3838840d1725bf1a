cc_test(
    name = "formats_test",
    size = "medium",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    data = glob(["data/*"]) + ["//:docs/errors.md"],
    deps = [
        "//core/formats",
        "//core/formats:printer",
        "//core/formats/graph",
        "//core/formats/protobuf",
        "//core/ir",
        "//core/ir:error_codes",
        "//proto:ir",
        "//tests/fuzz:support",
        "@deps//:gtest",
    ],
)
