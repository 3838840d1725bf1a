package(default_visibility = ["//visibility:public"])

# The build id stands for a program's hash in cache keys and in the name of the user's socket.
LINKOPTS = ["-Wl,--build-id=sha1"]

cc_binary(
    name = "kilnd",
    data = [
        ":kiln-executor",
        ":kiln-worker",
    ],
    linkopts = LINKOPTS,
    deps = [
        "//base:openssl_lifetime",
        "//server/daemon:main",
    ],
)

cc_binary(
    name = "kiln-worker",
    linkopts = LINKOPTS,
    deps = ["//server/worker:main"],
)

cc_binary(
    name = "kiln-executor",
    linkopts = LINKOPTS,
    deps = ["//server/executor:main"],
)
