// Files are spelled out byte by byte here; test/Tools/test_files.py meets the formats' own
// libraries.

#include "normfuse/IO/Archive.h"
#include "normfuse/IO/Elements.h"
#include "normfuse/IO/Npy.h"
#include "normfuse/IO/Safetensors.h"

#include <gmock/gmock.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <sys/resource.h>

using namespace nf;
using namespace std::string_literals;
using testing::ElementsAre;
using testing::HasSubstr;
namespace fs = std::filesystem;

namespace {

class Files : public testing::Test {
protected:
  Files() { fs::create_directories(folder); }
  ~Files() override { fs::remove_all(folder); }

  const std::string &holding(const std::string &bytes) {
    std::ofstream(path, std::ios::binary) << bytes;
    return path;
  }
  std::string contents() { return std::string(io::readFile(path)->bytes); }
  Status write(const std::string &to, const std::string &bytes) {
    return replaceFile(to, [&](const Sink &sink) { sink(bytes); });
  }

  fs::path folder = fs::path(testing::TempDir()) / ("100% io " + std::to_string(getpid()));
  std::string path = folder / "file";
};

std::string littleEndian(uint64_t number, size_t bytes) {
  return {reinterpret_cast<const char *>(&number), bytes};
}

std::string floats(std::vector<float> values) {
  return {reinterpret_cast<const char *>(values.data()), 4 * values.size()};
}

std::vector<double> valuesOf(const TensorView &view) {
  std::vector<double> values;
  io::forEachElement(view, [&](char *at) { values.push_back(loadElement(view.dtype, at)); });
  return values;
}

std::string npy(const std::string &descr, const std::string &shape, const std::string &data,
                const std::string &fortranOrder = "False", char version = 1) {
  std::string header =
      "{'descr': " + descr + ", 'fortran_order': " + fortranOrder + ", 'shape': " + shape + "}\n";
  return "\x93NUMPY"s + version + '\0' + littleEndian(header.size(), version == 1 ? 2 : 4) +
         header + data;
}

std::string safetensors(const std::string &header, const std::string &data = "") {
  return littleEndian(header.size(), 8) + header + data;
}

std::string entry(const std::string &name, const std::string &shape, const std::string &offsets,
                  const std::string &dtype = "F32") {
  return '"' + name + R"(":{"dtype":")" + dtype + R"(","shape":)" + shape + R"(,"data_offsets":)" +
         offsets + "}";
}

TEST_F(Files, AShardIsOpenedOnceForAllItsTensors) {
  std::ofstream(folder / "shard", std::ios::binary) << safetensors(
      "{" + entry("a", "[1]", "[0,4]") + "," + entry("b", "[1]", "[4,8]") + "}", floats({1, 2}));
  auto archive = io::Archive::open(holding(R"({"weight_map": {"a": "shard", "b": "shard"}})"));
  ASSERT_TRUE(archive) << archive.status().message();
  ASSERT_TRUE(archive->tensor("a"));
  fs::remove(folder / "shard");
  auto second = archive->tensor("b");
  ASSERT_TRUE(second) << second.status().message();
  EXPECT_THAT(valuesOf(second->view), ElementsAre(2));
}

TEST_F(Files, NpyInFortranOrderInEveryVersion) {
  for (char version : {1, 2, 3}) {
    auto read =
        io::readNpy(holding(npy("'<f4'", "(2, 3)", floats({1, 2, 3, 4, 5, 6}), "True", version)));
    ASSERT_TRUE(read) << read.status().message();
    EXPECT_THAT(valuesOf(read->view), ElementsAre(1, 3, 5, 2, 4, 6));
    EXPECT_EQ(reinterpret_cast<uintptr_t>(read->view.data) % 4, 0u);
  }
}

TEST_F(Files, NpyBigEndianScalar) {
  auto read = io::readNpy(holding(npy("'>f2'", "()", "\xc1\x00"s)));
  ASSERT_TRUE(read) << read.status().message();
  EXPECT_THAT(valuesOf(read->view), ElementsAre(-2.5));
}

TEST_F(Files, DamagedNpy) {
  for (const auto &[bytes, message] : std::vector<std::pair<std::string, std::string>>{
           {"", "not a .npy file"},
           {"PK\3\4", ".npz"},
           {npy("'<f4'", "()", "", "False", 4), "version 4.0"},
           {"\x93NUMPY\2\0\xff\xff\xff\xff"s, "the limit is 65535"},
           {npy("'<u8'", "(0,)", ""), "'<u8' is not supported"},
           {npy("'<V2'", "(0,)", ""), "no bf16"},
           {npy("[('a', '<f4')]", "(0,)", ""), "records"},
           {npy("'<f4'", "(-1,)", ""), "damaged"},
           {npy("'<f4'", "(1,)", "", "Maybe"), "damaged"},
           {npy("'<f4'", "(1,1,1,1,1,1,1,1,1)", "abcd"), "9 axes"},
           {npy("'<f4'", "(4294967296, 4294967296)", ""), "too large"},
           {npy("'<f4'", "(2,)", "abcd"), "needs 8 bytes of data, but the file has 4"}})
    EXPECT_THAT(io::readNpy(holding(bytes)).status().message(), HasSubstr(message));
}

TEST_F(Files, EveryTruncationIsAnError) {
  std::string array = npy("'<f4'", "(2,)", floats({1, 2}));
  for (size_t size = 0; size < array.size(); ++size)
    EXPECT_FALSE(io::readNpy(holding(array.substr(0, size)))) << size;
  std::string named = safetensors("{" + entry("a", "[2]", "[0,8]") + "}", floats({1, 2}));
  for (size_t size = 0; size < named.size(); ++size)
    EXPECT_FALSE(io::Safetensors::open(holding(named.substr(0, size)))) << size;
}

TEST_F(Files, SafetensorsByName) {
  auto file = io::Safetensors::open(
      holding(safetensors(R"({"__metadata__":{"a\":[":"b"},)" + entry("ids", "[1]", "[0,1]", "U8") +
                              "," + entry("model.ln_f.weight", "[2]", "[1,5]", "BF16") + "}",
                          "\7\x80\x3f\x20\xc0")));
  ASSERT_TRUE(file) << file.status().message();
  EXPECT_THAT(file->names(), ElementsAre("ids", "model.ln_f.weight"));
  EXPECT_THAT(valuesOf(file->tensor("model.ln_f.weight")->view), ElementsAre(1, -2.5));
  EXPECT_THAT(file->tensor("ids").status().message(), HasSubstr("has type U8"));
  for (const char *typo : {"ln_f.weight", "model.ln_f.wieght"})
    EXPECT_THAT(file->tensor(typo).status().message(),
                HasSubstr("did you mean 'model.ln_f.weight'?"));
}

TEST_F(Files, DamagedSafetensors) {
  std::string a = entry("a", "[1]", "[0,4]");
  for (const auto &[header, message] : std::vector<std::pair<std::string, std::string>>{
           {"[]", "not a safetensors file"},
           {"{", "not valid JSON"},
           {R"({"a":)" + std::string(1000000, '['), "nested too deeply"},
           {"{" + a + "," + a + "}", "same name twice"},
           {R"({"__metadata__":{"a":1}})", "strings to strings"},
           {R"({"a":1})", "not a JSON object"},
           {"{" + entry("a", "[1]", "[0,4]", "float") + "}", "'dtype'"},
           {"{" + entry("a", "[-1]", "[0,4]") + "}", "'shape'"},
           {"{" + entry("a", "[1]", "[4,0]") + "}", "'data_offsets'"},
           {"{" + entry("a", "[2]", "[0,4]") + "}", "has 4 bytes, but its shape needs 8"},
           {"{" + entry("a", "[4294967296,4294967296]", "[0,0]") + "}", "too large"},
           {"{" + a + "," + entry("b", "[1]", "[2,6]") + "}", "'b' overlaps"},
           {"{" + entry("a", "[1]", "[4,8]") + "}", "follows a gap"},
           {"{" + a + "}", "describes 4 bytes of data, but the file has 8"}})
    EXPECT_THAT(io::Safetensors::open(holding(safetensors(header, "12345678"))).status().message(),
                HasSubstr(message));
  EXPECT_THAT(io::Safetensors::open(holding(littleEndian(-1, 8) + "{}")).status().message(),
              HasSubstr("the limit is 100000000"));
}

TEST_F(Files, WritersPackAnyStrides) {
  float memory[] = {1, 2, 3, 4, 5, 6};
  TensorView view(memory + 2, DType::F32, {3, 2}, {-1, 3});
  std::string packed = floats({3, 6, 2, 5, 1, 4});

  ASSERT_TRUE(io::writeNpy(path, view));
  EXPECT_EQ(contents().substr(128), packed);
  std::vector<io::NamedView> named = {{"a \"b\"", view}};
  ASSERT_TRUE(io::writeSafetensors(path, named));
  EXPECT_TRUE(contents().ends_with(packed));
  EXPECT_THAT(io::Safetensors::open(path)->names(), ElementsAre("a \"b\""));

  named.push_back(named.front());
  EXPECT_THAT(io::writeSafetensors(path, named).message(), HasSubstr("repeated"));
}

TEST_F(Files, AFailedWriteKeepsTheOldFile) {
  holding("old");
  rlimit original;
  getrlimit(RLIMIT_FSIZE, &original);
  rlimit small = {16, original.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  Status status = write(path, std::string(100, 'x'));
  setrlimit(RLIMIT_FSIZE, &original);

  EXPECT_THAT(status.message(), HasSubstr("cannot write: File too large"));
  EXPECT_EQ(contents(), "old");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 1);
}

TEST_F(Files, AWriteFollowsLinksAndKeepsPermissions) {
  fs::perms permissions = fs::perms::owner_read | fs::perms::owner_write;
  fs::permissions(holding("old"), permissions);
  fs::create_symlink(path, folder / "link");
  ASSERT_TRUE(write(folder / "link", "new"));
  EXPECT_EQ(contents(), "new");
  EXPECT_EQ(fs::status(path).permissions(), permissions);
}

TEST_F(Files, FoldersAreRefused) {
  EXPECT_THAT(io::readFile(folder).status().message(), HasSubstr("not a regular file"));
  EXPECT_THAT(write(folder, "").message(), HasSubstr("Is a directory"));
  EXPECT_THAT(write(folder / "missing" / "file", "").message(), HasSubstr("No such file"));
}

} // namespace
