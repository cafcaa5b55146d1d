#include "Processor.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/TargetParser/Host.h"
#include "llvm/TargetParser/Triple.h"
#include "llvm/TargetParser/X86TargetParser.h"

namespace nf::cpu {

// Kernels gain from no other extension, and without them a bundle runs on more machines.
constexpr std::string_view kBasicFeatures[] = {"sse3", "ssse3", "sse4.1", "sse4.2", "popcnt", "avx",
                                               "avx2", "fma",   "f16c",   "bmi",    "bmi2"};
constexpr std::string_view kAVX512Features[] = {"avx512f", "avx512vl", "avx512bw", "avx512dq"};
constexpr std::string_view kBF16Features[] = {"avx512bf16", "amx-tile", "amx-bf16"};

Result<Processor> Processor::named(const std::string &name) {
  Processor processor;
  llvm::StringMap<bool> available;
  if (name.empty()) {
    if (llvm::Triple(llvm::sys::getProcessTriple()).getArch() != llvm::Triple::x86_64)
      return Status(StatusCode::Unavailable, "CPU kernels run on x86-64 alone");
    processor.name_ = llvm::sys::getHostCPUName().str();
    available = llvm::sys::getHostCPUFeatures();
  } else {
    if (llvm::X86::parseArchX86(name, /*Only64Bit=*/true) == llvm::X86::CK_None)
      return invalidArgument("'" + name +
                             "' is not an x86-64 processor; name a level such as x86-64-v3 or a "
                             "model such as znver3");
    processor.name_ = name;
    llvm::SmallVector<llvm::StringRef> listed;
    llvm::X86::getFeaturesForCPU(name, listed);
    for (llvm::StringRef feature : listed) {
      available[feature] = true;
      llvm::X86::updateImpliedFeatures(feature, true, available);
    }
  }

  auto isAvailable = [&](std::string_view feature) { return available.lookup(feature); };
  llvm::copy_if(kBasicFeatures, std::back_inserter(processor.features_), isAvailable);
  if (llvm::all_of(kAVX512Features, isAvailable)) {
    llvm::append_range(processor.features_, kAVX512Features);
    llvm::copy_if(kBF16Features, std::back_inserter(processor.features_), isAvailable);
  }
  return processor;
}

std::string Processor::features(llvm::function_ref<bool(std::string_view)> calls) const {
  auto isNeeded = [&](std::string_view feature) {
    if (feature == "avx512bf16")
      return calls(kPairsIntrinsic) || calls(kNarrowingIntrinsic);
    return !feature.starts_with("amx-") || calls(kTilesIntrinsic);
  };
  std::string list;
  for (std::string_view feature : features_)
    if (isNeeded(feature))
      list.append(list.empty() ? "+" : ",+").append(feature);
  return list;
}

bool Processor::has(std::string_view feature) const {
  return llvm::is_contained(features_, feature);
}

} // namespace nf::cpu
