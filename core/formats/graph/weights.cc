#include "core/formats/graph/weights.h"

#include <openssl/sha.h>

#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "core/ir/builder.h"
#include "core/ir/error_codes.h"
#include "core/ir/traversal.h"
#include "core/ir/verify_node.h"

namespace kiln {

std::string Sha256(std::string_view bytes) {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(),
         reinterpret_cast<unsigned char*>(digest.data()));
  return absl::BytesToHexString(digest);
}

bool IsSha256(std::string_view text) {
  return text.size() == size_t{2} * SHA256_DIGEST_LENGTH &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

Weight HoldWeight(Store& store, Type dtype, Nodes shape, std::string_view data) {
  return Weight::Make(store, {.hash = Sha256(data),
                              .data = data,
                              .buffer = MakeBuffer(store, "weight", dtype, std::move(shape))});
}

bool HoldsBytes(Weight weight) {
  return !weight.data().empty() || ConstantProduct(weight.buffer().shape()) == 0;
}

std::optional<Violation> CheckHashes(Module module) {
  if (!module.Contains(Kind::kWeight)) return std::nullopt;
  // A store keeps equal texts once, so their addresses tell them apart.
  absl::flat_hash_set<std::pair<const char*, const char*>> checked;
  for (const Weight weight : Collect<Weight>(module)) {
    const bool is_new = checked.emplace(weight.hash().data(), weight.data().data()).second;
    const bool is_hashed = HoldsBytes(weight) && (is_new || weight.data().empty());
    if (is_hashed ? weight.hash() == Sha256(weight.data()) : IsSha256(weight.hash())) continue;
    return Violation{weight.origin(), ErrorCode::kMalformed,
                     absl::StrCat("the hash of the weight '", weight.buffer().name(),
                                  "' is not the SHA-256 of its bytes, in 64 hexadecimal digits")};
  }
  return std::nullopt;
}

}  // namespace kiln
