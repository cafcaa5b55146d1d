#include "Toolkit.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <iterator>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

namespace nf::sim::test {
namespace {

namespace fs = std::filesystem;

/// The exit status, or -1 if the program did not start or was killed.
int runProgram(std::string path, std::vector<std::string> arguments) {
  std::vector<char *> argv{path.data()};
  for (std::string &argument : arguments)
    argv.push_back(argument.data());
  argv.push_back(nullptr);
  pid_t child = 0;
  int status = 0;
  bool ran = posix_spawn(&child, path.c_str(), nullptr, nullptr, argv.data(), environ) == 0 &&
             waitpid(child, &status, 0) == child && WIFEXITED(status);
  return ran ? WEXITSTATUS(status) : -1;
}

bool runTool(const std::string &name, std::vector<std::string> arguments) {
  return runProgram(fs::path(NF_CUDA_BIN) / name, std::move(arguments)) == 0;
}

std::string contentsOf(const fs::path &path) {
  std::ifstream in(path);
  return {std::istreambuf_iterator<char>(in), {}};
}

struct TemporaryFile {
  std::string path;

  explicit TemporaryFile(const std::string &suffix)
      : path(testing::TempDir() + "simulator-" + std::to_string(getpid()) + suffix) {}
  ~TemporaryFile() { fs::remove(path); }
};

} // namespace

bool hasToolkit() { return fs::path(NF_CUDA_BIN).has_root_path(); }

const std::string &compileCuda(const std::string &file) {
  static std::map<std::string, std::string> compiled;
  auto [entry, added] = compiled.try_emplace(file);
  if (added) {
    TemporaryFile ptx(".ptx");
    EXPECT_TRUE(runTool("nvcc", {"-ptx", "-arch=sm_90", "-lineinfo", "-o", ptx.path,
                                 fs::path(NF_TEST_SOURCES) / file}));
    entry->second = contentsOf(ptx.path);
  }
  return entry->second;
}

bool assembles(const std::string &ptx) {
  TemporaryFile input(".ptx"), output(".cubin");
  std::ofstream(input.path) << ptx;
  return runTool("ptxas", {"-arch=sm_90a", "-O0", "-o", output.path, input.path});
}

std::optional<std::map<std::string, std::string>>
compileWithTriton(const std::vector<std::string> &products) {
  constexpr int kNoTriton = 77;
  if (!fs::exists(NF_PYTHON))
    return std::nullopt;
  fs::path directory = NF_TRITON_OUTPUT;
  std::vector<std::string> arguments{fs::path(NF_TEST_SOURCES) / "triton_products.py", directory};
  arguments.insert(arguments.end(), products.begin(), products.end());
  int status = runProgram(NF_PYTHON, std::move(arguments));
  if (status == kNoTriton)
    return std::nullopt;
  EXPECT_EQ(status, 0) << "Triton failed";
  std::map<std::string, std::string> compiled;
  for (const std::string &product : products)
    compiled[product] = contentsOf(directory / (product + ".ptx"));
  return compiled;
}

} // namespace nf::sim::test
