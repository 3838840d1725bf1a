// Tells `kiln record` which modules a program uses.
#pragma once

#include <set>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"

namespace kiln::client {

// Appends a line for each to the file that KILN_RECORD names, if it names one. Thread-safe.
class Recorder {
 public:
  Recorder();

  absl::Status Note(const std::string& handle, const std::string& address)
      ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  const std::string path_;
  absl::Mutex mutex_;
  std::set<std::string> seen_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kiln::client
