cc_library(
    name = "temporary_directory",
    testonly = True,
    hdrs = ["temporary_directory.h"],
)

cc_test(
    name = "parts_test",
    size = "small",
    srcs = [
        "admission_test.cc",
        "cache_test.cc",
        "cpu_context_test.cc",
        "settings_test.cc",
    ],
    deps = [
        ":temporary_directory",
        "//base:status_context",
        "//server/cache",
        "//server/common",
        "//server/common:hash",
        "//server/daemon/config",
        "//server/daemon/frontend:access",
        "//server/daemon/requests",
        "//server/executor:cpu_context",
        "@deps//:gtest",
    ],
)

cc_test(
    name = "daemon_test",
    size = "small",
    srcs = [
        "daemon_fixture.h",
        "modules_test.cc",
        "session_test.cc",
    ],
    data = ["//server:kilnd"],
    deps = [
        ":temporary_directory",
        "//server/daemon",
        "//server/daemon/modules",
        "//server/daemon/sessions",
        "@deps//:gtest",
    ],
)

cc_test(
    name = "tuning_test",
    size = "small",
    srcs = [
        "daemon_fixture.h",
        "rig_test.cc",
        "search_test.cc",
    ],
    data = ["//server:kilnd"],
    deps = [
        ":temporary_directory",
        "//server/daemon",
        "//server/daemon/modules",
        "//server/daemon/tuning",
        "@deps//:gtest",
    ],
)

cc_test(
    name = "confinement_test",
    size = "small",
    srcs = ["confinement_test.cc"],
    deps = [
        ":temporary_directory",
        "//server/common",
        "//server/common:confinement",
        "//server/common:segments",
        "//server/executor/mesh:enclosure",
        "@deps//:gtest",
    ],
)
