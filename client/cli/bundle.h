// Cache entries in a file, for machines that cannot reach the cluster.
//
// The file starts with the line "kiln bundle 1". Each record is its size in four little-endian
// bytes, then a zstd frame, with a checksum, of one PackedEntry. A size of 0 ends the file.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "client/cli/commands.h"
#include "client/cpp/cache.h"

namespace kiln::client {

// Replaces the file whole or not at all.
absl::StatusOr<Report> ExportBundle(const Cache& cache, const v1::Selection& selection,
                                    const std::string& path);

// Reads the file to its end, so that a damaged one can be refused before any of it is used. A pipe,
// which can be read only once, passes.
absl::Status CheckBundle(const std::string& path);

absl::StatusOr<v1::ImportResponse> ImportBundle(const Cache& cache, const std::string& path);

}  // namespace kiln::client
