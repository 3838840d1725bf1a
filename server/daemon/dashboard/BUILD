package(default_visibility = [
    "//server/daemon:__subpackages__",
    "//tests/layers:__pkg__",
])

cc_library(
    name = "dashboard",
    srcs = [
        "ceilings.cc",
        "kernel_views.cc",
        "monitor.cc",
        "roster.cc",
    ],
    hdrs = [
        "ceilings.h",
        "kernel_views.h",
        "monitor.h",
        "roster.h",
    ],
    deps = [
        "//base:status_macros",
        "//base:version",
        "//core/runtime:signature",
        "//proto:dashboard",
        "//server/cache",
        "//server/common",
        "//server/common:hash",
        "//server/daemon",
        "//server/daemon/admin",
        "//server/daemon/config",
        "//server/daemon/modules",
        "//server/daemon/sessions",
    ],
)

# They share one scope. Only main.js runs anything as it loads, so it comes last.
filegroup(
    name = "scripts",
    srcs = glob(
        ["page/*.js"],
        exclude = ["page/main.js"],
    ) + ["page/main.js"],
)

filegroup(
    name = "styles",
    # Later rules win, so do not sort.
    srcs = [
        "page/frame.css",
        "page/panels.css",
        "page/charts.css",
        "page/code.css",
        "page/narrow.css",
    ],
)

genrule(
    name = "page_text",
    srcs = [
        "page/index.html",
        ":scripts",
        ":styles",
    ],
    outs = ["page_text.inc"],
    cmd = """
        embed() { printf 'constexpr std::string_view %s = R"page(' $$1; cat "$${@:2}"; echo ')page";'; }
        embed kDocument $(location page/index.html) >$@
        embed kStyle $(locations :styles) >>$@
        embed kScript $(locations :scripts) >>$@
    """,
)

cc_library(
    name = "page",
    srcs = [
        "page.cc",
        ":page_text",
    ],
    hdrs = ["page.h"],
    deps = [
        "//server/common:hash",
        "@deps//:absl",
    ],
)
