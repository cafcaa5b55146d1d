// From a source's names to C identifiers that mean nothing else in C or C++.
#pragma once

#include "normfuse/Support/Status.h"

#include "llvm/ADT/StringRef.h"
#include "llvm/ADT/StringSet.h"

#include <map>

namespace nf::tool {

/// Letters, digits and underscores: `é` becomes `u00e9`, and other punctuation `_`.
std::string spellInC(llvm::StringRef name);

/// Whether it can begin a header's names. Capitals are for macros, and `nf` is the runtime's.
bool isCPrefix(llvm::StringRef prefix);

/// The names of a header's functions and types. Hosts write these, so a clash is an error.
class GlobalNames {
public:
  explicit GlobalNames(std::string prefix) : prefix_(std::move(prefix)) {}
  /// `owner` is for the message.
  Result<std::string> claim(llvm::StringRef name, const std::string &owner);

private:
  std::string prefix_;
  std::map<std::string, std::string> owners_;
};

/// The names of one function's parameters. The role keeps them apart from keywords and macros.
class ParameterNames {
public:
  std::string claim(llvm::StringRef role, llvm::StringRef name);

private:
  llvm::StringSet<> taken_;
};

} // namespace nf::tool
