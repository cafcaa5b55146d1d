// A text file as characters, and as the numbers that a model takes.
#pragma once

#include "normfuse/Support/Status.h"

#include <cstdint>
#include <vector>

namespace characters {

/// UTF-8, or UTF-16 with a byte-order mark. Every kind of line end becomes `\n`.
nf::Result<std::u32string> decode(std::string_view bytes, const std::string &name);
std::string encode(std::u32string_view text);

/// The characters that occur, in order.
std::u32string alphabetOf(std::u32string_view text);
/// The place of each character in `alphabet`.
nf::Result<std::vector<int32_t>> tokensOf(std::u32string_view text, std::u32string_view alphabet,
                                          const std::string &name);

} // namespace characters
