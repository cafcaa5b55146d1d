#include "CNames.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/ConvertUTF.h"

using llvm::StringRef;

namespace nf::tool {
namespace {

/// The keywords, and the macros and functions of <stdlib.h>, that have the form `prefix_name`.
constexpr StringRef kReserved[] = {
    "aligned_alloc", "and_eq",       "at_quick_exit",    "co_await",      "co_return",
    "co_yield",      "const_cast",   "contract_assert",  "dynamic_cast",  "free_aligned_sized",
    "free_sized",    "not_eq",       "on_exit",          "or_eq",         "posix_memalign",
    "quick_exit",    "rand_r",       "reinterpret_cast", "secure_getenv", "static_assert",
    "static_cast",   "thread_local", "typeof_unqual",    "xor_eq"};

bool isWordCharacter(char character) { return llvm::isAlnum(character) || character == '_'; }

} // namespace

std::string spellInC(StringRef name) {
  std::string spelled;
  for (const llvm::UTF8 *at = name.bytes_begin(); at != name.bytes_end();) {
    llvm::UTF32 point = 0;
    const llvm::UTF8 *next = at;
    if (llvm::convertUTF8Sequence(&next, name.bytes_end(), &point, llvm::strictConversion) !=
        llvm::conversionOK) {
      point = *at;
      next = at + 1;
    }
    at = next;
    if (point >= 0x80)
      spelled += "u" + llvm::utohexstr(point, /*LowerCase=*/true, point > 0xffff ? 8 : 4);
    else
      spelled += isWordCharacter(static_cast<char>(point)) ? static_cast<char>(point) : '_';
  }
  return spelled;
}

bool isCPrefix(StringRef prefix) {
  return !prefix.empty() && llvm::isLower(prefix.front()) &&
         llvm::all_of(prefix, isWordCharacter) && prefix.split('_').first != "nf";
}

Result<std::string> GlobalNames::claim(StringRef name, const std::string &owner) {
  std::string spelled = prefix_ + "_" + spellInC(name);
  const std::string advice = "; give it another name, as in FUNCTION:NAME";
  if (llvm::is_contained(kReserved, spelled) || StringRef(spelled).ends_with("_t"))
    return invalidArgument("the C header would call " + owner + " " + spelled +
                           ", which C or C++ reserves" + advice);
  auto [entry, isNew] = owners_.emplace(spelled, owner);
  if (!isNew)
    return invalidArgument("the C header would call " + owner + " " + spelled +
                           ", which is taken by " + entry->second + advice);
  return spelled;
}

std::string ParameterNames::claim(StringRef role, StringRef name) {
  const std::string stem = role.str() + "_" + spellInC(name);
  std::string spelled = stem;
  for (int count = 2; !taken_.insert(spelled).second; ++count)
    spelled = stem + "_" + std::to_string(count);
  return spelled;
}

} // namespace nf::tool
