// A session's stream by way of its mailbox, which mailbox.proto describes.
#pragma once

#include <memory>
#include <string>

#include "client/cpp/internal/channel.h"

namespace kiln::client {

// Replaces `stream`, on which only the greeting has been read, by one that uses the session's
// mailbox. False, with `stream` as it was, if there is none to be had or KILN_NO_MAILBOX is set.
bool AttachMailbox(const Replica& replica, const std::string& session,
                   std::unique_ptr<Stream>& stream);

}  // namespace kiln::client
