// Keeps OpenSSL alive to the end of any process that links this. gRPC's threads outlive main, and
// may still be closing a connection with what OpenSSL's exit handler would free.
#include <openssl/crypto.h>

namespace kiln {
namespace {

// OpenSSL heeds the option only before its first use.
[[gnu::constructor]] void KeepOpenSslAtExit() {
  OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
}

}  // namespace
}  // namespace kiln
