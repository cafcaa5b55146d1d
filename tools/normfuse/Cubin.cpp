#include "Cubin.h"

#include "normfuse/Runtime/Files.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/SmallString.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Program.h"

namespace sys = llvm::sys;

namespace nf::tool {
namespace {

constexpr size_t kMaxBytes = size_t{1} << 30;

Status missing(const std::string &where) {
  return {StatusCode::Unavailable,
          "--emit cubin needs the CUDA Toolkit's ptxas, which is not " + where +
              "; set CUDA_HOME to the Toolkit's folder, or use --emit ptx, which a driver runs"};
}

} // namespace

Result<std::string> findPtxas() {
  for (const char *variable : {"CUDA_HOME", "CUDA_PATH"}) {
    const char *home = std::getenv(variable);
    if (!home || !*home)
      continue;
    const std::string folder = std::string(home) + "/bin";
    if (auto found = sys::findProgramByName("ptxas", {folder}))
      return *found;
    return missing("in $" + std::string(variable) + "/bin (" + folder + ")");
  }
  if (auto found = sys::findProgramByName("ptxas"))
    return *found;
  if (auto found = sys::findProgramByName("ptxas", {"/usr/local/cuda/bin"}))
    return *found;
  return missing("on PATH or in /usr/local/cuda/bin");
}

Result<std::string> assemble(const std::string &ptxas, std::string_view ptx, Target target) {
  llvm::SmallString<128> folder;
  if (std::error_code error = sys::fs::createUniqueDirectory("normfuse", folder))
    return Status(StatusCode::InvalidFile,
                  "cannot make a temporary folder for ptxas: " + error.message());
  llvm::scope_exit clean([&] { std::ignore = sys::fs::remove_directories(folder); });
  const std::string stem = (folder + "/kernels").str();
  const std::string input = stem + ".ptx", output = stem + ".cubin", log = stem + ".log";
  NF_TRY(replaceFile(input, [&](const Sink &sink) { sink(ptx); }));

  const std::string architecture(nameOf(target));
  std::string why;
  const int exitStatus =
      sys::ExecuteAndWait(ptxas, {ptxas, "--gpu-name", architecture, input, "-o", output},
                          std::nullopt, {"", log, log}, 0, 0, &why);
  if (exitStatus == 0)
    return readWholeFile(output, kMaxBytes);
  Result<std::string> printed = readWholeFile(log, kMaxBytes);
  return Status(StatusCode::Unavailable,
                ptxas + " could not assemble the PTX for " + architecture + ": " +
                    (exitStatus < 0 ? why : "exit status " + std::to_string(exitStatus)) + "\n" +
                    (printed ? *printed : ""));
}

} // namespace nf::tool
