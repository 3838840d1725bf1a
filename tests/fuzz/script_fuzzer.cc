#include "tests/fuzz/fuzzer.h"

namespace kiln {

bool MutateSource(std::string& source, Random& random) {
  if (random() % 2 == 0) return false;
  ChangeWord(source, random);
  return true;
}

}  // namespace kiln
