// Reads the text that Size::str writes.
#include "normfuse/Support/SizeReader.h"

#include <cctype>
#include <charconv>

namespace nf {
namespace {

class SizeParser {
public:
  using Known = std::unordered_map<std::string_view, Size>;
  SizeParser(std::string_view text, Known &known) : rest_(text), known_(known) {}

  std::optional<Size> parseAll() {
    Size size = parseSum(0);
    skipSpaces();
    return !failed_ && rest_.empty() ? std::optional(size) : std::nullopt;
  }

private:
  static constexpr int kMaxDepth = 256;

  void skipSpaces() {
    while (rest_.starts_with(' '))
      rest_.remove_prefix(1);
  }

  bool consume(char expected) {
    skipSpaces();
    if (failed_ || !rest_.starts_with(expected))
      return false;
    rest_.remove_prefix(1);
    return true;
  }

  std::string_view takeWord() {
    skipSpaces();
    size_t length = 0;
    for (unsigned char c : rest_) {
      if (!std::isalnum(c) && c != '_' && c != '.' && c < 0x80)
        break;
      ++length;
    }
    std::string_view word = rest_.substr(0, length);
    rest_.remove_prefix(length);
    return word;
  }

  Size parseSum(int depth) {
    Size sum = consume('-') ? -parseProduct(depth) : parseProduct(depth);
    while (true) {
      if (consume('+'))
        sum += parseProduct(depth);
      else if (consume('-'))
        sum += -parseProduct(depth);
      else
        return sum;
    }
  }

  Size parseProduct(int depth) {
    Size result = parseFactor(depth);
    while (consume('*'))
      result *= parseFactor(depth);
    return result;
  }

  Size parseFactor(int depth) {
    std::string_view word = takeWord();
    failed_ |= word.empty() || depth > kMaxDepth;
    if (failed_)
      return 0;
    if (std::isdigit(static_cast<unsigned char>(word.front()))) {
      int64_t value = 0;
      auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), value);
      failed_ |= error != std::errc() || end != word.data() + word.size();
      return value;
    }
    if (!consume('('))
      return Size::symbol(std::string(word));

    const std::string_view call(word.data(), rest_.data() + lengthToClose());
    if (auto found = known_.find(call); found != known_.end()) {
      rest_.remove_prefix(call.data() + call.size() - rest_.data());
      return found->second;
    }
    Size a = parseSum(depth + 1);
    failed_ |= !consume(',');
    Size b = parseSum(depth + 1);
    failed_ |= !consume(')') || (word != "floordiv" && word != "min" && word != "max");
    if (failed_)
      return 0;
    return known_[call] = word == "floordiv" ? floorDiv(a, b)
                          : word == "min"    ? min(a, b)
                                             : max(a, b);
  }

  /// Up to and with the parenthesis that closes the one just read.
  size_t lengthToClose() const {
    size_t length = 0;
    for (int open = 1; open > 0 && length < rest_.size(); ++length)
      open += rest_[length] == '(' ? 1 : rest_[length] == ')' ? -1 : 0;
    return length;
  }

  std::string_view rest_;
  Known &known_;
  bool failed_ = false;
};

} // namespace

std::optional<Size> SizeReader::parse(std::string_view text) {
  if (auto found = known_.find(text); found != known_.end())
    return found->second;
  std::optional<Size> size = SizeParser(text, known_).parseAll();
  if (size)
    known_.emplace(text, *size);
  return size;
}

std::optional<Size> Size::parse(std::string_view text) { return SizeReader().parse(text); }

} // namespace nf
