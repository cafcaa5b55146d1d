#include "normfuse/Runtime/Profile.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <map>

namespace nf {
namespace {

/// With a point, whatever the host's locale.
std::string fixed(double value, int decimals) {
  std::array<char, 400> digits;
  return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value,
                                       std::chars_format::fixed, decimals)
                             .ptr};
}

std::string scaled(double value, double base, const std::array<const char *, 5> &units) {
  size_t unit = 0;
  for (; value >= base && unit + 1 < units.size(); ++unit)
    value /= base;
  return fixed(value, unit == 0 ? 0 : 1) + units[unit];
}
std::string bytesText(double bytes) {
  return scaled(bytes, 1024, {" B", " KiB", " MiB", " GiB", " TiB"});
}

bool isContinuation(char byte) { return (byte & 0xc0) == 0x80; }

/// The bytes of the UTF-8 character that `text` starts with, or 0 if it is malformed.
size_t characterLength(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80)
    return 1;
  const size_t length = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  if (lead < 0xc2 || lead > 0xf4 || text.size() < length ||
      !std::ranges::all_of(text.substr(1, length - 1), isContinuation))
    return 0;
  const auto second = static_cast<unsigned char>(text[1]);
  const bool isOverlong = (lead == 0xe0 && second < 0xa0) || (lead == 0xf0 && second < 0x90);
  const bool isNoCharacter = (lead == 0xed && second >= 0xa0) || (lead == 0xf4 && second >= 0x90);
  return isOverlong || isNoCharacter ? 0 : length;
}

std::string jsonString(std::string_view text) {
  static constexpr std::string_view kHex = "0123456789abcdef";
  std::string json = "\"";
  while (!text.empty()) {
    const auto byte = static_cast<unsigned char>(text[0]);
    const size_t length = characterLength(text);
    if (length == 0)
      json += "\\ufffd";
    else if (byte < 0x20 || byte == '"' || byte == '\\')
      json += {'\\', 'u', '0', '0', kHex[byte / 16], kHex[byte % 16]};
    else
      json += text.substr(0, length);
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return json + '"';
}

struct Totals {
  std::string name;
  double calls = 0, kernels = 0, flops = 0, bytes = 0, saved = 0, seconds = 0;

  void add(const Profile::Entry &entry) {
    calls += 1;
    kernels += static_cast<double>(entry.kernels);
    flops += static_cast<double>(entry.flops);
    bytes += static_cast<double>(entry.bytes);
    saved += static_cast<double>(entry.savedBytes);
    seconds += entry.time ? entry.time->length : 0;
  }

  std::vector<std::string> cells(double allSeconds) const {
    std::vector<std::string> row = {name,
                                    fixed(calls, 0),
                                    fixed(kernels, 0),
                                    scaled(flops, 1000, {"", " k", " M", " G", " T"}),
                                    bytesText(bytes),
                                    bytesText(saved)};
    auto rate = [&](double amount) { return seconds > 0 ? fixed(amount / seconds / 1e9, 1) : ""; };
    if (allSeconds > 0)
      row.insert(row.end(), {fixed(seconds * 1e3, 3), fixed(100 * seconds / allSeconds, 1) + "%",
                             rate(flops), rate(bytes)});
    return row;
  }
};

size_t widthOf(const std::string &cell) {
  return cell.size() - std::ranges::count_if(cell, isContinuation);
}

} // namespace

std::string Profile::str() const {
  std::vector<Totals> groups;
  std::map<std::string, size_t> positions;
  Totals all{"total"};
  for (const Entry &entry : entries) {
    std::string name = entry.name + (entry.isBackward ? ", backward" : "");
    std::ranges::replace_if(name, [](unsigned char byte) { return byte < 0x20; }, ' ');
    auto [found, isNew] = positions.emplace(name, groups.size());
    if (isNew)
      groups.push_back({name});
    groups[found->second].add(entry);
    all.add(entry);
  }
  groups.push_back(all);

  std::vector<std::vector<std::string>> rows = {
      {"entry", "calls", "kernels", "FLOPs", "moved", "saved"}};
  if (all.seconds > 0)
    rows[0].insert(rows[0].end(), {"ms", "share", "GFLOP/s", "GB/s"});
  for (const Totals &group : groups)
    rows.push_back(group.cells(all.seconds));
  std::vector<size_t> widths(rows[0].size());
  for (const std::vector<std::string> &row : rows)
    for (size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], widthOf(row[column]));

  std::string text;
  for (const std::vector<std::string> &row : rows) {
    text.append(row[0]).append(widths[0] - widthOf(row[0]), ' ');
    for (size_t column = 1; column < row.size(); ++column)
      text.append(2 + widths[column] - widthOf(row[column]), ' ').append(row[column]);
    text += '\n';
  }
  return text + "pool: " + bytesText(static_cast<double>(pooledBytes)) + ", for buffers of " +
         bytesText(static_cast<double>(unpooledBytes));
}

std::string Profile::chromeTrace() const {
  std::string json = R"({"traceEvents": [)";
  for (size_t index = 0; index < entries.size(); ++index) {
    const Entry &entry = entries[index];
    json += index == 0 ? "\n" : ",\n";
    json += R"({"name": )" + jsonString(entry.name) + R"(, "cat": ")" +
            (entry.isBackward ? "backward" : "forward") + R"(", "pid": 0, "tid": 0, )";
    if (entry.time)
      json += R"("ph": "X", "ts": )" + fixed(entry.time->start * 1e6, 3) + R"(, "dur": )" +
              fixed(entry.time->length * 1e6, 3);
    else
      json += R"("ph": "i", "s": "t", "ts": )" + std::to_string(index);
    json += R"(, "args": {"kernels": )" + std::to_string(entry.kernels) + R"(, "flops": )" +
            std::to_string(entry.flops) + R"(, "bytes": )" + std::to_string(entry.bytes) +
            R"(, "saved": )" + std::to_string(entry.savedBytes) + "}}";
  }
  return json + "\n]}\n";
}

} // namespace nf
