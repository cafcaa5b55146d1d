// The x86-64 processor that code is generated for.
#pragma once

#include "normfuse/Support/Status.h"

#include "llvm/ADT/STLFunctionalExtras.h"

#include <string_view>
#include <vector>

namespace nf::cpu {

inline constexpr std::string_view kPairsIntrinsic = "llvm.x86.avx512bf16.dpbf16ps.512";
inline constexpr std::string_view kNarrowingIntrinsic = "llvm.x86.avx512bf16.cvtne2ps2bf16.512";
inline constexpr std::string_view kTilesIntrinsic = "llvm.x86.tdpbf16ps";

class Processor {
public:
  /// By its LLVM name; with none, this machine's own.
  static Result<Processor> named(const std::string &name);

  /// The model whose timings the code is tuned for.
  const std::string &name() const { return name_; }
  /// The extensions that the code may use, such as `+avx2,+fma`. One that only `bf16` needs is
  /// listed if the code `calls` one of its intrinsics.
  std::string features(llvm::function_ref<bool(std::string_view intrinsic)> calls) const;
  bool has(std::string_view feature) const;

private:
  std::string name_;
  std::vector<std::string_view> features_;
};

} // namespace nf::cpu
