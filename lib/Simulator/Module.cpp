#include "Module.h"

#include "Decoder.h"
#include "Message.h"

#include <cstring>

namespace nf::sim {
namespace {

/// The newest PTX that a driver compiles, as 78 for 7.8.
unsigned newestPtx(int driverVersion) {
  unsigned major = driverVersion / 1000, minor = driverVersion % 1000 / 10;
  // CUDA 12.6 and 12.9 kept the PTX of the release before.
  if (major == 12 && (minor == 6 || minor == 9))
    --minor;
  return (major - 4) * 10 + minor;
}

/// The PTX version that introduced a module's target.
unsigned oldestPtx(const syntax::Module &module) {
  if (module.architectureSpecific)
    return 80;
  if (module.architecture >= 89)
    return 78;
  return module.architecture >= 80 ? 70 : 0;
}

std::string versionText(unsigned version) { return concat(version / 10, ".", version % 10); }

} // namespace

std::optional<std::pair<cuda::Code, std::string>> Module::load(std::string text, const Card &card) {
  using cuda::Code;
  text_ = std::move(text);
  if (std::string error = syntax::parse(text_, syntax_); !error.empty())
    return {{Code::InvalidPtx, error}};

  if (unsigned newest = newestPtx(card.driverVersion); syntax_.version > newest)
    return {{Code::UnsupportedPtxVersion,
             concat("the module is PTX ", versionText(syntax_.version),
                    ", and this driver compiles up to ", versionText(newest))}};
  std::string target = concat("sm_", syntax_.architecture, syntax_.architectureSpecific ? "a" : "");
  if (syntax_.version < oldestPtx(syntax_))
    return {{Code::InvalidPtx,
             concat("PTX ", versionText(syntax_.version), " does not have the target ", target)}};
  unsigned capability = card.major * 10 + card.minor;
  if (syntax_.architectureSpecific ? capability != syntax_.architecture
                                   : capability < syntax_.architecture)
    return {
        {Code::NoBinaryForGpu, concat("PTX for ", target, " does not run on compute capability ",
                                      versionText(capability))}};

  if (std::string error = allocateTables(); !error.empty())
    return {{Code::InvalidPtx, error}};
  for (const syntax::Function &function : syntax_.functions) {
    if (!function.isKernel)
      continue;
    std::string error = Decoder(*this, kernels_.emplace_back()).decode(function);
    if (Kernel &kernel = kernels_.back(); error.empty() && kernel.hasAsyncProducts) {
      // Only now is it known that registers need watching, and where static shared memory ends.
      // Dynamic memory must follow closely, since a matrix descriptor has 18 bits for an address.
      kernel = {.dynamicSharedAddress = kernel.nextSharedAddress(kernel.dynamicSharedAlignment),
                .hasAsyncProducts = true};
      error = Decoder(*this, kernel).decode(function);
    }
    if (!error.empty())
      return {{Code::InvalidPtx, error}};
  }
  return std::nullopt;
}

std::string Module::allocateTables() {
  for (const syntax::Variable &variable : syntax_.variables) {
    if (variable.space != Space::Global && variable.space != Space::Const)
      continue;
    std::shared_ptr<Range> range =
        Range::allocate(variable.bytes, variable.alignment,
                        variable.space == Space::Const ? Access::ReadOnly : Access::ReadWrite,
                        std::string(variable.name));
    if (variable.external || !range)
      return concat("PTX line ", variable.line, ": '", variable.name, "' ",
                    range ? "is defined in another module" : "does not fit in memory");
    std::byte *next = hostPointer(range->extent().begin);
    std::memset(next, 0, variable.bytes);
    for (const syntax::Literal &literal : variable.initializer) {
      uint64_t bits = literal.as(variable.type);
      std::memcpy(next, &bits, variable.type.bytes());
      next += variable.type.bytes();
    }
    tables_[variable.name] = std::move(range);
  }
  return {};
}

std::string Module::quoteLine(unsigned line) const {
  size_t position = 0;
  for (; line > 1 && position < text_.size(); ++position)
    if (text_[position] == '\n')
      --line;
  std::string quoted;
  for (; position < text_.size() && text_[position] != '\n'; ++position) {
    char c = text_[position];
    if (c != ' ' && c != '\t' && c != '\r')
      quoted += c;
    else if (!quoted.empty() && quoted.back() != ' ')
      quoted += ' ';
  }
  return quoted;
}

} // namespace nf::sim
