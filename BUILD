exports_files([
    ".clang-tidy",
    "LICENSE",
    "docs/errors.md",
])
