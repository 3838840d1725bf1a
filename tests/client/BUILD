cc_test(
    name = "tensor_files_test",
    size = "small",
    srcs = ["tensor_files_test.cc"],
    deps = [
        "//client/cli:tensor_files",
        "//client/cpp:support",
        "@deps//:gtest",
    ],
)

cc_test(
    name = "exit_test",
    size = "small",
    srcs = ["exit_test.cc"],
    deps = [
        "//client/cpp:client",
        "@deps//:crypto",
        "@deps//:gtest",
    ],
)

cc_library(
    name = "client_cases",
    testonly = True,
    srcs = [
        "client_test.cc",
        "helpers.h",
        "mesh_test.cc",
    ],
    deps = [
        "//client/cpp:client",
        "//client/cpp/builder",
        "//proto:cache",
        "//proto:service",
        "@deps//:gtest",
    ],
    alwayslink = True,
)

[cc_test(
    name = name,
    size = "small",
    args = ["--gtest_filter=" + cases],
    data = [
        "//server:kiln-executor",
        "//server:kiln-worker",
        "//server:kilnd",
    ],
    env = {
        "KILN_DAEMON": "$(rootpath //server:kilnd)",
        "KILN_NO_MAILBOX": no_mailbox,
    },
    deps = [":client_cases"],
) for name, no_mailbox, cases in [
    ("client_test", "0", "*"),
    ("client_test_with_no_mailbox", "1", "*Moves*:*Enqueued*:*Cancel*:*Drain*:*Fork*:*Threads*:*Reconnects*:*MemberThatDies*-*ACompile*"),
]]

cc_test(
    name = "builder_test",
    size = "small",
    srcs = [
        "builder_test.cc",
        "builder_twins.cc",
        "builder_twins.h",
    ],
    data = [
        "twins.txt",
        "//client/cpp/builder:public_headers",
    ],
    deps = [
        "//client/cpp/builder",
        "//core/formats",
        "//core/ir",
        "//core/ir:error_codes",
        "//proto:ir",
        "//proto:kernel",
        "@deps//:gtest",
    ],
)
