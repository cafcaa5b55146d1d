#include "Identity.h"

#include "Digest.h"

#include "normfuse/Support/Layout.h"

#include "mlir/IR/MLIRContext.h"
#include "llvm/TargetParser/Host.h"

#include <link.h>

#include <cfenv>
#include <cmath>
#include <cstring>
#include <set>
#include <span>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace nf::cache {
namespace {

using Segment = ElfW(Phdr);

/// An executable or a shared library, as it is mapped. Its file may have been replaced since.
class Binary {
public:
  explicit Binary(const dl_phdr_info &info)
      : base_(info.dlpi_addr), segments_(info.dlpi_phdr, info.dlpi_phnum) {}

  bool holds(uintptr_t address) const {
    return llvm::any_of(segments_, [&](const Segment &segment) {
      return segment.p_type == PT_LOAD && address - base_ - segment.p_vaddr < segment.p_memsz;
    });
  }

  /// The linker's build id, or failing that a digest of the code and the constants.
  std::string identity() const {
    for (const Segment &segment : segments_)
      if (segment.p_type == PT_NOTE)
        if (llvm::StringRef id = buildIdIn(segment); !id.empty())
          return id.str();
    std::string digests;
    for (const Segment &segment : segments_)
      if (segment.p_type == PT_LOAD && (segment.p_flags & (PF_R | PF_W)) == PF_R)
        digests += digestOf(bytesOf(segment));
    return digests;
  }

private:
  llvm::StringRef bytesOf(const Segment &segment) const {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as integers.
    return {reinterpret_cast<const char *>(base_ + segment.p_vaddr), segment.p_filesz};
  }

  llvm::StringRef buildIdIn(const Segment &segment) const {
    const uint64_t alignment = std::max<uint64_t>(segment.p_align, 4);
    llvm::StringRef notes = bytesOf(segment);
    for (ElfW(Nhdr) note; notes.size() >= sizeof note;) {
      std::memcpy(&note, notes.data(), sizeof note);
      const uint64_t start = llvm::alignTo(sizeof note + note.n_namesz, alignment);
      if (note.n_type == NT_GNU_BUILD_ID &&
          notes.substr(sizeof note, note.n_namesz) == llvm::StringRef("GNU", 4))
        return notes.substr(start, note.n_descsz);
      notes = notes.substr(llvm::alignTo(start + note.n_descsz, alignment));
    }
    return {};
  }

  uintptr_t base_;
  std::span<const Segment> segments_;
};

std::string identityOfBinaryWith(auto *function) {
  struct Search {
    uintptr_t address;
    std::string identity;
  } search{reinterpret_cast<uintptr_t>(function)};
  dl_iterate_phdr(
      [](dl_phdr_info *info, size_t, void *context) {
        Search &search = *static_cast<Search *>(context);
        const Binary binary(*info);
        if (!binary.holds(search.address))
          return 0;
        search.identity = binary.identity();
        return 1;
      },
      &search);
  return digestOf(search.identity);
}

void inThisBinary() {}

} // namespace

// Neither string is destroyed, since a program may be compiled while the process exits.

const std::string &compilerIdentity() {
  // The arithmetic of sizes may be in the runtime's library.
  static const auto &identity = *new std::string(
      identityOfBinaryWith(inThisBinary) + identityOfBinaryWith(addressSymbol) +
      identityOfBinaryWith(mlir::registerMLIRContextCLOptions) +
      identityOfBinaryWith(llvm::sys::getProcessTriple) + identityOfBinaryWith(::erff));
  return identity;
}

const std::string &processorIdentity() {
  static const auto &identity = *new std::string([] {
    std::set<std::string> features;
    for (const auto &feature : llvm::sys::getHostCPUFeatures())
      if (feature.getValue())
        features.insert(feature.getKey().str());
    return llvm::sys::getHostCPUName().str() + " " + llvm::join(features, ",");
  }());
  return identity;
}

uint32_t floatMode() {
#ifdef __x86_64__
  return _mm_getcsr() & ~_MM_EXCEPT_MASK;
#else
  return std::fegetround();
#endif
}

} // namespace nf::cache
