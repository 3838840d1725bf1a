// What a client trusts, and how it proves who it is.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "client/cpp/connect_options.h"

namespace kiln::client {

// The certificates and the key are PEM. Each member is empty if it was not given.
struct Credentials {
  static absl::StatusOr<Credentials> Load(const ConnectOptions& options);

  // With what its files hold now, unless they are in the middle of being replaced.
  Credentials Renewed() const;

  std::string token;
  std::string server_ca;
  std::string client_cert;
  std::string client_key;
  bool insecure = false;
  // Where those three came from.
  std::string ca_file, cert_file, key_file;
};

}  // namespace kiln::client
