#include "Text.h"

#include <algorithm>
#include <bit>
#include <set>

namespace characters {
namespace {

constexpr char32_t kMalformed = 0xffffffff;

bool isSurrogate(char32_t code) { return code >= 0xd800 && code < 0xe000; }

char32_t takeUTF8(std::string_view &bytes) {
  const auto lead = static_cast<unsigned char>(bytes[0]);
  const auto length = static_cast<size_t>(std::max(std::countl_one(lead), 1));
  if ((lead & 0xc0) == 0x80 || length > std::min<size_t>(4, bytes.size()))
    return kMalformed;
  char32_t code = lead & (0xff >> length);
  for (char byte : bytes.substr(1, length - 1)) {
    if ((byte & 0xc0) != 0x80)
      return kMalformed;
    code = code << 6 | (byte & 0x3f);
  }
  bytes.remove_prefix(length);
  const bool isValid = code <= 0x10ffff && !isSurrogate(code);
  return isValid && encode({&code, 1}).size() == length ? code : kMalformed;
}

char32_t takeUTF16(std::string_view &bytes, bool isBigEndian) {
  auto takeUnit = [&]() -> char32_t {
    if (bytes.size() < 2)
      return kMalformed;
    const auto high = static_cast<unsigned char>(bytes[isBigEndian ? 0 : 1]);
    const auto low = static_cast<unsigned char>(bytes[isBigEndian ? 1 : 0]);
    bytes.remove_prefix(2);
    return high << 8 | low;
  };
  const char32_t first = takeUnit();
  if (!isSurrogate(first))
    return first;
  const char32_t second = takeUnit();
  if (first >= 0xdc00 || !isSurrogate(second) || second < 0xdc00)
    return kMalformed;
  return 0x10000 + ((first - 0xd800) << 10) + (second - 0xdc00);
}

} // namespace

nf::Result<std::u32string> decode(std::string_view bytes, const std::string &name) {
  const bool isBigEndian = bytes.starts_with("\xfe\xff");
  const bool isWide = isBigEndian || bytes.starts_with("\xff\xfe");
  std::u32string text;
  for (char32_t last = 0; !bytes.empty();) {
    const char32_t code = isWide ? takeUTF16(bytes, isBigEndian) : takeUTF8(bytes);
    if (code == kMalformed || code == 0)
      return nf::Status(nf::StatusCode::InvalidFile,
                        name + ":" + std::to_string(1 + std::ranges::count(text, U'\n')) +
                            ": this is not " + (isWide ? "UTF-16" : "UTF-8") +
                            " text; save the file as UTF-8");
    if (code != 0xfeff && (code != '\n' || last != '\r'))
      text += code == '\r' ? U'\n' : code;
    last = code;
  }
  return text;
}

std::string encode(std::u32string_view text) {
  std::string bytes;
  for (char32_t code : text) {
    const int rest = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
    bytes += static_cast<char>((rest == 0 ? 0 : 0xff80 >> rest) | code >> 6 * rest);
    for (int shift = 6 * (rest - 1); shift >= 0; shift -= 6)
      bytes += static_cast<char>(0x80 | (code >> shift & 0x3f));
  }
  return bytes;
}

std::u32string alphabetOf(std::u32string_view text) {
  const std::set<char32_t> distinct(text.begin(), text.end());
  return {distinct.begin(), distinct.end()};
}

nf::Result<std::vector<int32_t>> tokensOf(std::u32string_view text, std::u32string_view alphabet,
                                          const std::string &name) {
  std::vector<int32_t> tokens;
  for (char32_t code : text) {
    const auto *found = std::ranges::lower_bound(alphabet, code);
    if (found == alphabet.end() || *found != code)
      return nf::invalidArgument(name + " has the character '" + encode({&code, 1}) +
                                 "', which the model has never seen");
    tokens.push_back(static_cast<int32_t>(found - alphabet.begin()));
  }
  return tokens;
}

} // namespace characters
