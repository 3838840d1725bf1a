package(default_visibility = ["//tests:__subpackages__"])

cc_library(
    name = "json",
    srcs = ["json.cc"],
    hdrs = ["json.h"],
    deps = [
        "@deps//:absl",
        "@deps//:rapidjson",
    ],
)

cc_library(
    name = "tensor_files",
    srcs = [
        "elements.cc",
        "files.cc",
        "npy.cc",
        "safetensors.cc",
    ],
    hdrs = [
        "elements.h",
        "files.h",
        "npy.h",
        "safetensors.h",
    ],
    deps = [
        ":json",
        "//base:status_macros",
        "//client/cpp:array",
        "@deps//:rapidjson",
    ],
)

cc_binary(
    name = "kiln",
    srcs = [
        "bindings.cc",
        "bindings.h",
        "commands.h",
        "compile_commands.cc",
        "daemon_commands.cc",
        "inspect_commands.cc",
        "launch_commands.cc",
        "main.cc",
        "module_argument.cc",
        "module_argument.h",
        "ops_command.cc",
    ],
    visibility = ["//visibility:public"],
    deps = [
        ":json",
        ":tensor_files",
        "//base:status_macros",
        "//client/cpp:client",
        "//proto:service",
        "@deps//:cli11",
    ],
)
