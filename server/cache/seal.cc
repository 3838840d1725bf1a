#include "server/cache/seal.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <zstd.h>

#include <limits>

#include "absl/strings/str_cat.h"
#include "server/common/hash.h"

namespace kiln::server {
namespace {

// A sealed entry is its MAC, then one zstd frame.
constexpr size_t kMacBytes = SHA256_DIGEST_LENGTH;

std::string Mac(std::string_view secret, std::string_view name, std::string_view frame) {
  const std::string key = Hash({"kiln-seal-1", secret});
  const std::string message = Hash({name, frame});
  std::string mac(kMacBytes, '\0');
  // Were a failure ignored, every MAC would be zeros and so match.
  if (HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
           reinterpret_cast<const unsigned char*>(message.data()), message.size(),
           reinterpret_cast<unsigned char*>(mac.data()), nullptr) == nullptr) {
    mac.clear();
  }
  return mac;
}

}  // namespace

std::string Seal(std::string_view secret, std::string_view name, std::string_view content) {
  std::string frame(ZSTD_compressBound(content.size()), '\0');
  const size_t size = ZSTD_compress(frame.data(), frame.size(), content.data(), content.size(),
                                    ZSTD_CLEVEL_DEFAULT);
  frame.resize(ZSTD_isError(size) ? 0 : size);
  return absl::StrCat(Mac(secret, name, frame), frame);
}

std::optional<std::string> Unseal(std::string_view secret, std::string_view name,
                                  std::string_view sealed) {
  if (sealed.size() < kMacBytes) return std::nullopt;
  const std::string_view frame = sealed.substr(kMacBytes);
  const std::string mac = Mac(secret, name, frame);
  if (mac.empty() || CRYPTO_memcmp(mac.data(), sealed.data(), kMacBytes) != 0) return std::nullopt;
  // An error is a huge size.
  const uint64_t size = ZSTD_getFrameContentSize(frame.data(), frame.size());
  if (size > std::numeric_limits<int>::max()) return std::nullopt;
  std::string content(size, '\0');
  if (ZSTD_decompress(content.data(), size, frame.data(), frame.size()) != size) {
    return std::nullopt;
  }
  return content;
}

}  // namespace kiln::server
