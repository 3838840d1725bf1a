# The layers of docs/architecture.md. Visibility keeps each single arrow; these follow whole chains.
load(":layers.bzl", "layer")

BACK_ENDS = [
    "@deps//:cuda_headers",
    "@deps//:llvm",
]

layer(
    name = "clients_are_thin",
    never = BACK_ENDS + [
        "//core",
        "//server",
    ],
    targets = [
        "//client/cli:kiln",
        "//client/cpp:client",
        "//client/cpp/builder",
    ],
)

layer(
    name = "the_daemon_has_no_compiler",
    but = [
        "//core/ir:type",
        "//core/runtime",
    ],
    never = BACK_ENDS + [
        "//client",
        "//core",
        "//server/executor",
        "//server/worker",
    ],
    targets = ["//server:kilnd"],
)

layer(
    name = "only_the_frontend_has_a_transport",
    never = [
        "@deps//:grpc",
        "@deps//:httplib",
    ],
    targets = [
        "//server/daemon/admin",
        "//server/daemon/dashboard",
        "//server/daemon/tuning",
    ],
)

layer(
    name = "children_have_no_network_or_cache",
    never = [
        "//client",
        "//server/cache",
        "//server/daemon",
        "@deps//:grpc",
        "@deps//:hiredis",
        "@deps//:httplib",
    ],
    targets = [
        "//server:kiln-executor",
        "//server:kiln-worker",
    ],
)

layer(
    name = "the_compiler_knows_no_process",
    never = [
        "//base/mailbox",
        "//client",
        "//server",
        "@deps//:grpc",
        "@deps//:spdlog",
    ],
    targets = [
        "//core:compiler",
        "//core/export:link",
        "//core/interpreter",
    ],
)

layer(
    name = "readers_need_no_back_end",
    never = BACK_ENDS + [
        "//core/codegen",
        "//core/passes",
        "//core/schedule",
    ],
    targets = ["//core/formats"],
)
