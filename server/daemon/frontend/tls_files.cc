#include "server/daemon/frontend/tls_files.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <memory>

#include "absl/strings/str_cat.h"

namespace kiln::server {
namespace {

absl::Status Unusable(const std::filesystem::path& file, std::string_view flag,
                      std::string_view expected) {
  ERR_clear_error();
  const bool readable = access(file.c_str(), R_OK) == 0;
  return absl::InvalidArgumentError(
      absl::StrCat("cannot use ", file.native(), " (", flag,
                   "): ", readable ? absl::StrCat("it is not ", expected) : std::strerror(errno)));
}

}  // namespace

absl::Status CheckTlsFiles(const AccessSettings& settings) {
  const std::unique_ptr<SSL_CTX, void (*)(SSL_CTX*)> trial(SSL_CTX_new(TLS_server_method()),
                                                           SSL_CTX_free);
  if (trial == nullptr) return absl::InternalError("OpenSSL did not start");
  // Or an encrypted key would have it prompt on the terminal.
  SSL_CTX_set_default_passwd_cb(trial.get(), [](char*, int, int, void*) { return 0; });
  if (SSL_CTX_use_certificate_chain_file(trial.get(), settings.tls_cert.c_str()) != 1) {
    return Unusable(settings.tls_cert, "--tls-cert", "a PEM certificate");
  }
  if (SSL_CTX_use_PrivateKey_file(trial.get(), settings.tls_key.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(trial.get()) != 1) {
    return Unusable(settings.tls_key, "--tls-key", "the certificate's key, as unencrypted PEM");
  }
  if (!settings.tls_client_ca.empty() &&
      SSL_CTX_load_verify_file(trial.get(), settings.tls_client_ca.c_str()) != 1) {
    return Unusable(settings.tls_client_ca, "--tls-client-ca", "a PEM certificate");
  }
  return absl::OkStatus();
}

}  // namespace kiln::server
