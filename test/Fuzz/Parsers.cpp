// libFuzzer's entry to each parser. NORMFUSE_FUZZ names the one to run; scripts/fuzz sets it.
#include "normfuse/Compiler/ArgumentTypes.h"
#include "normfuse/IO/Archive.h"
#include "normfuse/IO/Elements.h"
#include "normfuse/IO/Npy.h"
#include "normfuse/Layers/StreamNorm.h"
#include "normfuse/Runtime/Bundle.h"
#include "normfuse/Simulator/Simulator.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/CRC.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/ErrorHandling.h"

#include <sys/mman.h>
#include <unistd.h>

using llvm::StringRef;

namespace nf {
namespace {

void require(bool condition, const std::string &complaint) {
  if (!condition)
    llvm::report_fatal_error(StringRef(complaint));
}

/// Bad input must be refused with a reason, and never blamed on the compiler.
template <typename T>
bool accepts(const Result<T> &result) {
  const Status &status = result.status();
  require(status.ok() || (status.code() != StatusCode::Internal && !status.message().empty()),
          status.message());
  return status.ok();
}

/// The path of a file in memory that holds `bytes`, until the next call.
std::string fileOf(StringRef bytes) {
  static const int file = memfd_create("input", 0);
  require(ftruncate(file, 0) == 0 &&
              pwrite(file, bytes.data(), bytes.size(), 0) == std::ssize(bytes),
          "cannot store the input");
  return "/proc/self/fd/" + std::to_string(file);
}

void readElements(const Result<io::StoredTensor> &tensor) {
  if (accepts(tensor))
    io::forEachElement(
        tensor->view, [&](const char *element) { (void)loadElement(tensor->view.dtype, element); });
}

/// Loading also tries each function with symbolic sizes.
void fuzzSource(StringRef bytes) { accepts(Source::parse(bytes.str(), "input.fuse")); }

void fuzzTypes(StringRef bytes) {
  static const Source source =
      *Source::parse("def f(x: Tensor[..., D], m: Bool[D] | None, i: Int[N], s: State[D], a: float,"
                     "      n: int, b: bool, at: Index, seed: Seed): return x",
                     "types.fuse");
  const FunctionDeclaration &function = source.functions().front();
  std::vector<std::string> words;
  for (StringRef word : llvm::split(bytes, ' '))
    words.push_back(word.str());
  accepts(parseArgumentTypes(function, words));
  for (const Parameter &parameter : function.parameters)
    accepts(parseArgumentType(parameter, words.front()));
}

void fuzzNpy(StringRef bytes) { readElements(io::readNpy(fileOf(bytes))); }

void fuzzArchive(StringRef bytes) {
  const Result<io::Archive> archive = io::Archive::open(fileOf(bytes));
  if (!accepts(archive))
    return;
  accepts(archive->tensor("absent"));
  // An index's shards would be other files of this process.
  if (bytes.contains("weight_map"))
    return;
  for (const std::string &name : archive->names())
    readElements(archive->tensor(name));
}

/// The length and the checksum are mended first, or few inputs would get past them.
void fuzzBundle(StringRef given) {
  constexpr size_t kChecksumAt = 12, kLengthAt = 16, kHeaderBytes = 24;
  std::string bytes = given.str();
  if (bytes.size() >= kHeaderBytes) {
    const StringRef payload = given.drop_front(kHeaderBytes);
    llvm::support::endian::write32le(&bytes[kChecksumAt],
                                     llvm::crc32(llvm::arrayRefFromStringRef(payload)));
    llvm::support::endian::write64le(&bytes[kLengthAt], payload.size());
  }
  const Result<Bundle> bundle = Bundle::deserialize(bytes);
  if (!accepts(bundle))
    return;
  for (const Bundle::Entry &entry : bundle->entries)
    accepts(bundle->function(entry.name));
}

void fuzzCheckpoint(StringRef bytes) {
  constexpr int64_t kWidth = 3, kWindow = 4;
  static StreamNorm layer = *StreamNorm::create(kWidth, kWindow);
  if (const Result<StateDict> state = readStateDict(fileOf(bytes)); accepts(state))
    require(layer.checkStateDict(*state).ok() == layer.loadStateDict(*state).ok(),
            "checking and loading a checkpoint disagree");
}

void fuzzPTX(StringRef bytes) {
  const sim::Simulator simulator;
  const cuda::Driver &driver = simulator.driver();
  cuda::ContextHandle context = nullptr;
  cuda::ModuleHandle module = nullptr;
  driver.init(0);
  driver.primaryCtxRetain(&context, 0);
  driver.ctxPushCurrent(context);
  driver.moduleLoadDataEx(&module, bytes.str().c_str(), 0, nullptr, nullptr);
  driver.ctxPopCurrent(&context);
}

auto chosenParser() {
  const std::map<StringRef, void (*)(StringRef)> parsers = {
      {"source", fuzzSource},   {"types", fuzzTypes},   {"npy", fuzzNpy},
      {"archive", fuzzArchive}, {"bundle", fuzzBundle}, {"checkpoint", fuzzCheckpoint},
      {"ptx", fuzzPTX}};
  const auto found = parsers.find(std::getenv("NORMFUSE_FUZZ"));
  require(found != parsers.end(),
          "set NORMFUSE_FUZZ to one of " + llvm::join(llvm::make_first_range(parsers), ", "));
  return found->second;
}

} // namespace
} // namespace nf

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static const auto parser = nf::chosenParser();
  parser({reinterpret_cast<const char *>(data), size});
  return 0;
}
