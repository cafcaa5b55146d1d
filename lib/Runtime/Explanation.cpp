#include "normfuse/Runtime/Explanation.h"

#include "Workspace.h"

#include "normfuse/Runtime/Binding.h"

#include <algorithm>
#include <cstdio>

namespace nf {
namespace {

using Row = std::vector<std::string>;

std::string formatTable(const std::vector<Row> &rows) {
  std::vector<size_t> widths(rows.front().size());
  for (const Row &row : rows)
    for (size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], row[column].size());
  std::string text;
  for (const Row &row : rows) {
    text += "\n";
    for (size_t column = 0; column < row.size(); ++column) {
      text += "  " + row[column];
      if (column + 1 < row.size())
        text.append(widths[column] - row[column].size(), ' ');
    }
  }
  return text;
}

std::string formatScaled(const Size &size, double base, std::initializer_list<const char *> units) {
  const char *const *unit = units.begin();
  if (!size.constant() || static_cast<double>(*size.constant()) < base)
    return size.str() + *unit;
  auto value = static_cast<double>(*size.constant());
  for (; value >= base && unit + 1 != units.end(); ++unit)
    value /= base;
  char text[40];
  std::snprintf(text, sizeof text, "%.1f%s", value, *unit);
  return text;
}

std::string formatBytes(const Size &bytes) {
  return formatScaled(bytes, 1024, {" B", " KiB", " MiB", " GiB", " TiB"});
}

std::string formatCount(const Size &count) {
  return formatScaled(count, 1000, {"", " K", " M", " G", " T"});
}

std::string formatLines(const std::vector<int> &lines) {
  std::string text;
  for (int line : lines)
    text += (text.empty() ? "" : ",") + std::to_string(line);
  return text;
}

bool contains(std::span<const KernelArgument> arguments, const KernelArgument &wanted) {
  return std::ranges::any_of(arguments, [&](const KernelArgument &argument) {
    return argument.kind == wanted.kind && argument.index == wanted.index;
  });
}

/// The launch's arguments, with each tensor map replaced by the memory behind it, unless another
/// argument gives that too.
std::vector<KernelArgument> plainArgumentsOf(const Launch &launch) {
  std::vector<KernelArgument> plain = launch.arguments;
  std::erase_if(plain, [](const KernelArgument &argument) {
    return argument.kind == KernelArgument::Kind::TensorMap;
  });
  for (const TensorMap &map : launch.tensorMaps)
    if (!contains(plain, map.base))
      plain.push_back(map.base);
  return plain;
}

bool mentions(std::span<const Launch> launches, const KernelArgument &wanted) {
  return std::ranges::any_of(
      launches, [&](const Launch &launch) { return contains(plainArgumentsOf(launch), wanted); });
}

Explanation::Buffer bufferOf(const Operand &operand, const SymbolValues &symbols) {
  std::vector<Size> sizes;
  for (const Size &size : operand.sizes)
    sizes.push_back(size.substitute(symbols));
  return {operand.name, operand.role == Operand::Role::Tape ? operand.label : describe(operand),
          str(sizes) + " " + std::string(nameOf(operand.dtype)), operand.role,
          product(sizes) * byteWidth(operand.dtype)};
}

/// Where a size is open, so is the sharing of memory, and this is an upper bound.
Size workspaceOf(const Program &program, const SymbolValues &symbols) {
  Size all;
  std::vector<int64_t> known;
  for (size_t index = 0; index < program.temporaries.size(); ++index) {
    const Size bytes = program.temporaries[index].substitute(symbols);
    all += program.isPackedCopy(index) ? 0 : bytes;
    if (bytes.constant())
      known.push_back(*bytes.constant());
  }
  if (known.size() < program.temporaries.size())
    return all;
  return static_cast<int64_t>(placeInWorkspace(program, known).bytes);
}

/// A string of the DOT language that shows `lines` as they are.
std::string quoteLines(std::initializer_list<std::string> lines) {
  std::string text;
  for (const std::string &line : lines) {
    if (!text.empty() && !line.empty())
      text += "\\n";
    for (char letter : line) {
      if (letter == '"' || letter == '\\')
        text += '\\';
      text += letter == '&' ? "&amp;" : std::string(1, letter == '\n' ? ' ' : letter);
    }
  }
  return '"' + text + '"';
}

} // namespace

/// The first kernel to mention a new buffer writes it, and the last one to mention a State or a
/// running total updates it.
void Explanation::connect(Kernel &kernel, const Program &program, size_t launch,
                          const SymbolValues &symbols) {
  std::span<const Launch> launches = program.launches;
  for (const KernelArgument &argument : plainArgumentsOf(launches[launch])) {
    const Operand *operand = argument.kind == KernelArgument::Kind::Operand
                                 ? &program.operands[argument.index]
                                 : nullptr;
    if (argument.kind == KernelArgument::Kind::Integer || (operand && operand->isScalar))
      continue;
    Buffer buffer = operand
                        ? bufferOf(*operand, symbols)
                        : Buffer{.name = (kernel.isBackward ? "backward." : "forward.") +
                                         std::to_string(argument.index),
                                 .label = "temporary",
                                 .bytes = program.temporaries[argument.index].substitute(symbols)};
    size_t position = std::ranges::find(buffers, buffer.name, &Buffer::name) - buffers.begin();
    if (position == buffers.size())
      buffers.push_back(std::move(buffer));

    bool isNew = !operand || isNewOutput(*operand);
    bool isWritten = isNew
                         ? !mentions(launches.first(launch), argument)
                         : operand->isWritten && !mentions(launches.subspan(launch + 1), argument);
    if (isWritten)
      kernel.writes.push_back(position);
    if (isNew ? !isWritten : operand->isRead)
      kernel.reads.push_back(position);
  }
}

void Explanation::add(const Program &program, const SymbolValues &symbols, bool isBackward) {
  function = program.function;
  target = program.target;
  if (target != Target::CPU)
    (isBackward ? backwardPTX : forwardPTX) = program.code;
  for (size_t index = 0; index < program.launches.size(); ++index) {
    const Launch &launch = program.launches[index];
    Kernel kernel{launch.kernel,
                  isBackward,
                  launch.schedule,
                  launch.lines,
                  launch.tasks.substitute(symbols),
                  launch.threads.substitute(symbols),
                  launch.bytesMoved.substitute(symbols),
                  launch.flops.substitute(symbols)};
    if (kernel.tasks == 0 || launch.packing)
      continue;
    ++(isBackward ? backwardKernels : forwardKernels);
    bytesMoved += kernel.bytesMoved;
    flops += kernel.flops;
    connect(kernel, program, index, symbols);
    kernels.push_back(std::move(kernel));
  }
  workspaceBytes += workspaceOf(program, symbols);
  for (const Operand &operand : program.operands) {
    if (isBackward || operand.role != Operand::Role::Tape)
      continue;
    TapeEntry entry{operand.label, operand.dtype};
    for (const Size &size : operand.sizes)
      entry.sizes.push_back(size.substitute(symbols));
    entry.bytes = product(entry.sizes) * byteWidth(entry.dtype);
    tapeBytes += entry.bytes;
    tape.push_back(std::move(entry));
  }
  for (const std::string &remark : program.remarks)
    if (std::ranges::find(remarks, remark) == remarks.end())
      remarks.push_back(isBackward ? remark + " (backward)" : remark);
}

std::string Explanation::str() const {
  std::string text = function + " on " + std::string(nameOf(target)) + ": " +
                     std::to_string(forwardKernels) + " forward and " +
                     std::to_string(backwardKernels) + " backward kernels\n";
  std::vector<Row> rows = {{"kernel", "direction", "lines",
                            target == Target::CPU ? "tasks" : "blocks", "threads", "moves", "flops",
                            "schedule"}};
  for (const Kernel &kernel : kernels)
    rows.push_back({kernel.name, kernel.isBackward ? "backward" : "forward",
                    formatLines(kernel.lines), kernel.tasks.str(), kernel.threads.str(),
                    formatBytes(kernel.bytesMoved), formatCount(kernel.flops), kernel.schedule});
  text += formatTable(rows) + "\n";
  if (!tape.empty()) {
    rows = {{"tape entry", "shape", "type", "size"}};
    for (const TapeEntry &entry : tape)
      rows.push_back({entry.label, nf::str(entry.sizes), std::string(nameOf(entry.dtype)),
                      formatBytes(entry.bytes)});
    text += formatTable(rows) + "\n";
  }
  text += formatTable({{"tape", formatBytes(tapeBytes)},
                       {"workspace", formatBytes(workspaceBytes)},
                       {"bytes moved", formatBytes(bytesMoved)},
                       {"flops", formatCount(flops)}});
  for (const std::string &remark : remarks)
    text += "\n" + remark;
  return text;
}

std::string Explanation::dot() const {
  std::string text = "digraph " + quoteLines({function}) + " {\n";
  auto node = [&](char kind, size_t index, const char *style, const std::string &label) {
    text +=
        std::string("  ") + kind + std::to_string(index) + " [" + style + "label=" + label + "];\n";
  };
  for (size_t i = 0; i < buffers.size(); ++i) {
    const Buffer &buffer = buffers[i];
    const char *style = !buffer.role                         ? "style=dashed, "
                        : buffer.role == Operand::Role::Tape ? "shape=cylinder, "
                                                             : "";
    node('b', i, style, quoteLines({buffer.label, buffer.type, formatBytes(buffer.bytes)}));
  }
  for (size_t i = 0; i < kernels.size(); ++i) {
    const Kernel &kernel = kernels[i];
    node('k', i,
         kernel.isBackward ? "shape=box, style=filled, fillcolor=moccasin, "
                           : "shape=box, style=filled, fillcolor=lightblue, ",
         quoteLines({kernel.name, kernel.lines.empty() ? "" : "lines " + formatLines(kernel.lines),
                     "moves " + formatBytes(kernel.bytesMoved)}));
    for (size_t read : kernel.reads)
      text += "  b" + std::to_string(read) + " -> k" + std::to_string(i) + ";\n";
    for (size_t written : kernel.writes)
      text += "  k" + std::to_string(i) + " -> b" + std::to_string(written) + ";\n";
  }
  for (size_t i = 0; i < remarks.size(); ++i)
    node('r', i, "shape=note, ", quoteLines({remarks[i]}));
  return text + "}\n";
}

} // namespace nf
