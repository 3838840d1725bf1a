cc_library(
    name = "syntax",
    srcs = [
        "expression_parser.cc",
        "expression_parser.h",
        "lexer.cc",
        "lexer.h",
        "parser.cc",
    ],
    hdrs = [
        "parser.h",
        "tree.h",
    ],
    visibility = ["//core/formats/script:__pkg__"],
    deps = [
        "//core/formats/common:diagnostics",
        "//core/formats/common:python",
        "//core/ir:error_codes",
        "//core/ir:verifier",
    ],
)
