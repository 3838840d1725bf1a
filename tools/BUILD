exports_files(["clang_tidy.bzl"])
