#include "Formats.h"

#include "Packing.h"

using llvm::StringRef;
namespace json = llvm::json;

namespace nf::io {
namespace {

/// What LLVM's parser does not watch: it recurses without limit, and keeps the last of equal keys.
struct Outline {
  static constexpr int kMaxDepth = 32;
  int depth = 0;
  size_t outerKeys = 0;

  explicit Outline(StringRef text) {
    int level = 0;
    bool inString = false;
    for (size_t i = 0; i < text.size(); ++i) {
      char c = text[i];
      if (c == '"')
        inString = !inString;
      else if (inString)
        i += c == '\\';
      else if (c == '{' || c == '[')
        depth = std::max(depth, ++level);
      else if (c == '}' || c == ']')
        --level;
      else if (c == ':' && level == 1)
        ++outerKeys;
    }
  }
};

} // namespace

Result<json::Object> parseObject(const std::string &path, StringRef what, StringRef text) {
  Outline outline(text);
  if (outline.depth > Outline::kMaxDepth)
    return fileError(path, what + " is nested too deeply");
  llvm::Expected<json::Value> value = json::parse(text);
  if (!value)
    return fileError(path, what + " is not valid JSON: " + toString(value.takeError()));
  json::Object *object = value->getAsObject();
  if (!object)
    return fileError(path, what + " is not a JSON object");
  if (object->size() != outline.outerKeys)
    return fileError(path, what + " has the same name twice");
  return std::move(*object);
}

Status reportMissing(const std::string &path, const std::string &name,
                     const std::vector<std::string> &names) {
  std::string message = "there is no tensor '" + name + "'";
  if (names.empty())
    return fileError(path, message + "; the file is empty");
  // A prefix such as `transformer.` is often left out, or added.
  constexpr unsigned kFarthest = 64;
  auto distance = [&](const std::string &known) {
    if (known.ends_with("." + name) || name.ends_with("." + known))
      return 0U;
    return StringRef(known).edit_distance(name, /*AllowReplacements=*/true, kFarthest);
  };
  return fileError(path,
                   message + "; did you mean '" + std::ranges::min(names, {}, distance) + "'?");
}

} // namespace nf::io
