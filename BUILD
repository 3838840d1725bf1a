exports_files([
    ".clang-tidy",
    "LICENSE",
])
