#include "tests/fuzz/fuzzer.h"

namespace kiln {

bool MutateSource(std::string& source, Random& random) {
  // Nearly any change of bytes would stop at the syntax, which is RapidJSON's part.
  if (random() % 8 == 0) return false;
  ChangeWord(source, random);
  return true;
}

}  // namespace kiln
