// A typed C header for a bundle, and the source that holds the bundle and defines the header.
#pragma once

#include "CNames.h"
#include "CSignature.h"

namespace nf::tool {

class CInterface {
public:
  static Result<CInterface> create(const std::string &prefix);

  /// Adds the functions of the bundle's entry `name`, which has this one signature.
  Status add(const std::string &name, const CSignature &signature, bool canAccumulate);

  std::string header() const;
  /// It repeats the header, so it compiles wherever the two files are put.
  std::string source(std::string_view bundle) const;

private:
  explicit CInterface(const std::string &prefix) : prefix_(prefix), names_(prefix) {}
  std::string declarations() const;

  std::string prefix_;
  GlobalNames names_;
  std::vector<std::string> entries_;
  std::string prototypes_, definitions_;
};

} // namespace nf::tool
