// Looks into a daemon's cache, and moves entries out of it and into it.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"

// In "kiln/v1/cache.pb.h", whose comments say what each call does.
namespace kiln::v1 {
class DescribeResponse;
class EvictResponse;
class ImportResponse;
class ListResponse;
class PackedEntry;
class Selection;
class VerifyResponse;
}  // namespace kiln::v1

namespace kiln::client {

class Connection;

// Made by Client::cache. Every call needs the right admin, and reaches one replica. Thread-safe.
class Cache {
 public:
  // A `limit` of 0 means all.
  absl::StatusOr<v1::ListResponse> List(const v1::Selection& selection, uint32_t limit) const;
  absl::StatusOr<v1::DescribeResponse> Describe(const std::string& id) const;
  absl::StatusOr<v1::EvictResponse> Evict(const v1::Selection& selection) const;
  absl::StatusOr<v1::VerifyResponse> Verify(const v1::Selection& selection) const;

  // Gives each entry to `take`, until that fails.
  absl::Status Export(const v1::Selection& selection,
                      const std::function<absl::Status(const v1::PackedEntry&)>& take) const;
  // Stores what `next` fills in, until that returns false or fails.
  absl::StatusOr<v1::ImportResponse> Import(
      const std::function<absl::StatusOr<bool>(v1::PackedEntry&)>& next) const;

 private:
  friend class Client;

  explicit Cache(std::shared_ptr<Connection> connection) : connection_(std::move(connection)) {}

  std::shared_ptr<Connection> connection_;
};

}  // namespace kiln::client
