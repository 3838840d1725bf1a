#include "server/common/hash.h"

// The EVP interface would load OpenSSL's providers: megabytes and milliseconds, for the same code.
#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/sha.h>
#include <sys/random.h>

#include <cstdint>
#include <cstdlib>

#include "absl/strings/escaping.h"

namespace kiln::server {

std::string Hash(std::span<const std::string_view> parts) {
  SHA256_CTX context;
  SHA256_Init(&context);
  for (const std::string_view part : parts) {
    const uint64_t size = part.size();
    SHA256_Update(&context, &size, sizeof size);
    SHA256_Update(&context, part.data(), part.size());
  }
  unsigned char digest[SHA256_DIGEST_LENGTH];
  SHA256_Final(digest, &context);
  return absl::BytesToHexString({reinterpret_cast<const char*>(digest), sizeof digest});
}

bool IsHash(std::string_view text) {
  return text.size() == kHashDigits &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::string RandomName() {
  char bits[16];
  // So few bytes come whole, and no signal interrupts them.
  if (getrandom(bits, sizeof bits, 0) != sizeof bits) std::abort();
  return absl::BytesToHexString({bits, sizeof bits});
}

}  // namespace kiln::server
