#include <gtest/gtest.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>

#include <cstdlib>

namespace kiln::client {
namespace {

// Handlers run last to first, so one registered before OpenSSL's first use would follow its own.
[[noreturn]] void UseOpenSslAndExit() {
  std::atexit([] { std::_Exit(OPENSSL_init_crypto(0, nullptr) == 1 ? 0 : 1); });
  EVP_MD_free(EVP_MD_fetch(nullptr, "SHA256", nullptr));
  std::exit(2);  // NOLINT(concurrency-mt-unsafe): the child has one thread.
}

TEST(ClientDeathTest, OpenSslOutlivesMainForTheThreadsOfGrpc) {
  EXPECT_EXIT(UseOpenSslAndExit(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace kiln::client
