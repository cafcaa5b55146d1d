// What names things in the disk cache.
#pragma once

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/BLAKE3.h"

namespace nf::cache {

inline constexpr size_t kDigestLength = 32;

/// 128 bits of a cryptographic hash, in lower-case hexadecimal.
inline std::string digestOf(llvm::StringRef bytes) {
  return llvm::toHex(llvm::BLAKE3::hash<kDigestLength / 2>(llvm::arrayRefFromStringRef(bytes)),
                     /*LowerCase=*/true);
}

} // namespace nf::cache
