// The disk cache's folder: damage, eviction, permissions and other processes.
#include "../../lib/Compiler/Cache/Store.h"
#include "TemporaryFolder.h"

#include <gmock/gmock.h>

#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <thread>

namespace nf::test {
namespace {

using cache::Store;
using namespace std::chrono_literals;

constexpr uint64_t kBlock = 4096;
constexpr uid_t kNobody = 65534;

std::string read(const fs::path &path) {
  std::ifstream file(path);
  return {std::istreambuf_iterator<char>(file), {}};
}

void write(const fs::path &path, const std::string &bytes) { std::ofstream(path) << bytes; }

/// The child's exit code says whether `work` gave true.
pid_t spawn(auto work) {
  const pid_t child = fork();
  if (child == 0)
    _exit(work() ? 0 : 1);
  return child;
}

bool succeeds(pid_t child) {
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0;
}

/// Root may write anywhere, so a child that tests permissions stops being root.
bool dropRoot() { return geteuid() != 0 || setuid(kNobody) == 0; }

struct Stores : testing::Test {
  std::optional<std::string> find(const std::string &key, const std::string &label = "") const {
    return store.find(key, [&](std::string_view found) { return found == label; });
  }
  /// Gives the new file.
  fs::path add(const std::string &key, const std::string &label = "") const {
    const std::set<fs::path> before = folder.entries();
    EXPECT_TRUE(store.add(key, label, "contents of " + key + label));
    for (const fs::path &path : folder.entries())
      if (!before.contains(path))
        return path;
    return {};
  }
  uint64_t bytesOnDisk() const {
    uint64_t bytes = 0;
    for (const fs::path &file : fs::recursive_directory_iterator(root))
      if (file.extension().string().starts_with(".nfc"))
        bytes += fs::file_size(file);
    return bytes;
  }
  static void age(const fs::path &path, int hours) {
    fs::last_write_time(path, fs::file_time_type::clock::now() - hours * 1h);
  }

  TemporaryFolder folder;
  const fs::path root = folder.path / "new" / "cache";
  Store store{{root, 10 * kBlock}};
};

TEST_F(Stores, AKeyAndALabelNameAnEntry) {
  EXPECT_EQ(find("a"), std::nullopt);
  EXPECT_TRUE(fs::is_empty(folder.path));
  add("a", "1");
  add("a", "2");
  add("b", "1");
  EXPECT_EQ(find("a", "2"), "contents of a2");
  EXPECT_EQ(find("b", "1"), "contents of b1");
  EXPECT_EQ(find("b", "2"), std::nullopt);
  EXPECT_EQ(fs::status(root).permissions(), fs::perms::owner_all);
}

TEST_F(Stores, AnyChangedByteOrShorterLengthIsAMiss) {
  const fs::path path = add("a", "label");
  const std::string whole = read(path);
  auto any = [](std::string_view) { return true; };
  for (size_t at = 0; at < whole.size(); ++at) {
    std::string changed = whole;
    changed[at] ^= 1;
    for (const std::string &damaged : {changed, whole.substr(0, at)}) {
      write(path, damaged);
      EXPECT_EQ(store.find("a", any), std::nullopt) << at;
    }
  }
  add("a", "label");
  EXPECT_EQ(read(path), whole);
}

TEST_F(Stores, AnotherEntryALinkOrAPipeInItsPlaceIsAMiss) {
  const fs::path a = add("a"), b = add("b"), aside = folder.path / "aside";
  fs::rename(a, aside);
  fs::create_symlink(aside, a);
  EXPECT_EQ(find("a"), std::nullopt);
  fs::rename(b, a);
  EXPECT_EQ(find("a"), std::nullopt);
  fs::remove(a);
  ASSERT_EQ(mkfifo(a.c_str(), 0600), 0);
  EXPECT_EQ(find("a"), std::nullopt);
  add("a");
  EXPECT_EQ(find("a"), "contents of a");
}

TEST_F(Stores, TheLeastRecentlyUsedGo) {
  for (int i = 0; i < 10; ++i)
    age(add(std::to_string(i)), 10 - i);
  ASSERT_TRUE(find("0"));
  add("10");
  for (int i = 0; i <= 10; ++i)
    EXPECT_EQ(find(std::to_string(i)).has_value(), i != 1 && i != 2) << i;
}

TEST_F(Stores, TheLimitHoldsWhenItShrinksOrTheTallyIsLost) {
  for (int i = 0; i < 40; ++i) {
    if (i % 7 == 0)
      fs::remove(root / "normfuse.tally");
    add(std::to_string(i));
    ASSERT_LE(folder.entries().size(), 10U);
  }
  store = Store({root, 2 * kBlock});
  add("last");
  EXPECT_EQ(folder.entries().size(), 2U);
  EXPECT_FALSE(store.add("huge", "", std::string(2 * kBlock, 'x')));
  EXPECT_TRUE(find("last"));
}

TEST_F(Stores, EvictionRemovesOnlyItsOwnFiles) {
  const fs::path entry = add("a"), remains = entry.string() + "-part";
  const fs::path elsewhere = folder.path / "elsewhere";
  fs::create_directories(root / "photos");
  fs::create_directories(elsewhere);
  fs::create_directory_symlink(elsewhere,
                               root / (entry.parent_path().stem() == "00" ? "01" : "00"));
  const std::vector<fs::path> others = {root / "notes.nfc", entry.parent_path() / "notes.nfc",
                                        entry.string() + ".bak", root / "photos" / entry.filename(),
                                        elsewhere / entry.filename()};
  for (const fs::path &path : others) {
    write(path, "mine");
    age(path, 100);
  }
  write(remains, "half an entry");
  age(remains, 1);
  age(entry, 1);
  for (int i = 0; i < 20; ++i)
    store.add(std::to_string(i), "", "x");
  EXPECT_FALSE(fs::exists(entry) || fs::exists(remains));
  for (const fs::path &path : others)
    EXPECT_EQ(read(path), "mine") << path;
}

TEST_F(Stores, NothingThatOthersCanWriteIsRead) {
  const fs::path entry = add("a");
  for (const fs::path &path : {root, entry.parent_path(), entry})
    for (fs::perms writer : {fs::perms::group_write, fs::perms::others_write}) {
      fs::permissions(path, writer, fs::perm_options::add);
      EXPECT_EQ(find("a"), std::nullopt) << path;
      EXPECT_EQ(store.add("a", "other", "x"), path == entry) << path;
      fs::permissions(path, writer, fs::perm_options::remove);
      EXPECT_TRUE(find("a"));
    }
}

TEST_F(Stores, NothingOfAnotherUserIsRead) {
  const fs::path entry = add("a");
  for (const fs::path &path : {root, entry.parent_path(), entry}) {
    if (geteuid() != 0 || chown(path.c_str(), kNobody, -1) != 0)
      GTEST_SKIP() << "only root can give a file away";
    EXPECT_EQ(find("a"), std::nullopt) << path;
    ASSERT_EQ(chown(path.c_str(), 0, -1), 0);
  }
}

TEST_F(Stores, AGenerousUmaskOpensNothingToOthers) {
  const mode_t before = umask(0);
  add("a");
  umask(before);
  EXPECT_TRUE(find("a"));
}

TEST_F(Stores, AReadOnlyCacheStillServes) {
  const fs::path entry = add("a");
  const std::vector<fs::path> folders = {folder.path, root.parent_path(), root,
                                         entry.parent_path()};
  for (const fs::path &path : folders)
    chmod(path.c_str(), 0555);
  chmod(entry.c_str(), 0444);
  EXPECT_TRUE(succeeds(spawn([&] {
    return dropRoot() && find("a") && !store.add("b", "", "x") &&
           !Store({folder.path / "unmade"}).add("b", "", "x");
  })));
  for (const fs::path &path : folders)
    chmod(path.c_str(), 0700);
}

TEST_F(Stores, AWriteThatFindsNoRoomLeavesNothing) {
  EXPECT_TRUE(succeeds(spawn([&] {
    const rlimit small{100, 100};
    return setrlimit(RLIMIT_FSIZE, &small) == 0 && !store.add("a", "", std::string(200, 'x'));
  })));
  EXPECT_EQ(bytesOnDisk(), 0U);
}

TEST_F(Stores, ProcessesThatWriteEvictAndDieShowEachOtherOnlyWholeEntries) {
  store = Store({root, 100 * kBlock});
  auto work = [&](uint64_t rounds) {
    bool isAllRight = true, hasHit = false;
    for (uint64_t i = 0; i < rounds; ++i) {
      const std::string key = std::to_string(i % 23), contents(8 * kBlock, 'a' + i % 23);
      store.add(key, "", contents);
      const std::optional<std::string> found = find(key);
      isAllRight &= !found || found == contents;
      hasHit |= found.has_value();
    }
    return isAllRight && hasHit;
  };
  std::vector<pid_t> workers;
  for (int i = 0; i < 6; ++i)
    workers.push_back(spawn([&] { return work(200); }));
  for (int i = 0; i < 20; ++i) {
    const pid_t victim = spawn([&] { return work(100000); });
    ASSERT_GT(victim, 0);
    std::this_thread::sleep_for(i * 500us);
    kill(victim, SIGKILL);
    EXPECT_FALSE(succeeds(victim));
  }
  for (pid_t worker : workers)
    EXPECT_TRUE(succeeds(worker));
  EXPECT_TRUE(work(23));
  EXPECT_LE(bytesOnDisk(), 100 * kBlock);
}

} // namespace
} // namespace nf::test
