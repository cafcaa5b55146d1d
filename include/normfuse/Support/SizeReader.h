// Size::parse for many texts. A program's sizes repeat the same quotients, minima and maxima, and
// it is costly to bring each to its normal form, so this does it once.
#pragma once

#include "normfuse/Support/Size.h"

#include <unordered_map>

namespace nf {

class SizeReader {
public:
  /// `text` must outlive the reader.
  std::optional<Size> parse(std::string_view text);

private:
  std::unordered_map<std::string_view, Size> known_;
};

} // namespace nf
