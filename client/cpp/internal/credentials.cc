#include "client/cpp/internal/credentials.h"

#include <openssl/err.h>
#include <openssl/pem.h>

#include <algorithm>
#include <memory>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/status_macros.h"
#include "client/cpp/internal/files.h"
#include "client/cpp/internal/variables.h"

namespace kiln::client {
namespace {

absl::StatusOr<std::string> HeaderText(std::string_view token) {
  token = absl::StripAsciiWhitespace(absl::StripPrefix(token, "\uFEFF"));
  if (std::ranges::all_of(token, absl::ascii_isprint)) return std::string(token);
  return absl::InvalidArgumentError("the token must be one line of printable ASCII");
}

absl::StatusOr<bool> InsecureByVariable() {
  const std::string word = absl::AsciiStrToLower(Variable("KILN_INSECURE"));
  if (word == "1" || word == "true" || word == "yes" || word == "on") return true;
  if (word.empty() || word == "0" || word == "false" || word == "no" || word == "off") return false;
  return absl::InvalidArgumentError("KILN_INSECURE must be true or false, not '" + word + "'");
}

absl::StatusOr<std::string> Read(const std::string& path, std::string_view what) {
  if (path.empty()) return "";
  absl::StatusOr<std::string> content = ReadFile(path);
  if (content.ok()) return content;
  return absl::InvalidArgumentError(
      absl::StrCat("cannot read ", what, " ", content.status().message()));
}

template <typename T>
std::unique_ptr<T, void (*)(T*)> ParsePem(const std::string& text,
                                          T* (*parse)(BIO*, T**, pem_password_cb*, void*),
                                          void (*release)(T*)) {
  const std::unique_ptr<BIO, decltype(&BIO_free)> input(
      BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), BIO_free);
  char no_password[] = "";  // OpenSSL would otherwise ask on the terminal.
  return {parse(input.get(), nullptr, nullptr, no_password), release};
}

// gRPC would only say that it cannot connect.
absl::Status CheckPem(const Credentials& loaded) {
  const std::string &ca = loaded.ca_file, &cert = loaded.cert_file, &key = loaded.key_file;
  if (ca.empty() && cert.empty()) return absl::OkStatus();
  const absl::Cleanup forget_errors = ERR_clear_error;
  const auto no_certificate = [](const std::string& path) {
    return absl::InvalidArgumentError(path + " holds no PEM certificate");
  };
  if (!ca.empty() && !ParsePem(loaded.server_ca, PEM_read_bio_X509, X509_free)) {
    return no_certificate(ca);
  }
  if (cert.empty()) return absl::OkStatus();
  const auto certificate = ParsePem(loaded.client_cert, PEM_read_bio_X509, X509_free);
  if (!certificate) return no_certificate(cert);
  const auto secret = ParsePem(loaded.client_key, PEM_read_bio_PrivateKey, EVP_PKEY_free);
  if (secret && X509_check_private_key(certificate.get(), secret.get()) == 1) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat(key, " is not the unencrypted PEM key of ", cert));
}

absl::StatusOr<Credentials> WithFiles(Credentials given) {
  KILN_ASSIGN_OR_RETURN(given.server_ca, Read(given.ca_file, "the server's CA"));
  KILN_ASSIGN_OR_RETURN(given.client_cert, Read(given.cert_file, "the client certificate"));
  KILN_ASSIGN_OR_RETURN(given.client_key, Read(given.key_file, "the client key"));
  KILN_RETURN_IF_ERROR(CheckPem(given));
  return given;
}

}  // namespace

absl::StatusOr<Credentials> Credentials::Load(const ConnectOptions& options) {
  Credentials given{.ca_file = GivenOrVariable(options.server_ca, "KILN_SERVER_CA"),
                    .cert_file = GivenOrVariable(options.client_cert, "KILN_CLIENT_CERT"),
                    .key_file = GivenOrVariable(options.client_key, "KILN_CLIENT_KEY")};
  if (given.cert_file.empty() != given.key_file.empty()) {
    return absl::InvalidArgumentError("a client certificate and its key must be given together");
  }
  KILN_ASSIGN_OR_RETURN(given.token, HeaderText(GivenOrVariable(options.token, "KILN_TOKEN")));
  KILN_ASSIGN_OR_RETURN(given.insecure,
                        options.insecure ? *options.insecure : InsecureByVariable());
  return WithFiles(std::move(given));
}

Credentials Credentials::Renewed() const { return WithFiles(*this).value_or(*this); }

}  // namespace kiln::client
