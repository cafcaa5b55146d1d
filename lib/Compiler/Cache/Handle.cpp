#include "Handle.h"

#include "Complaint.h"

#include "llvm/Support/Errno.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

namespace nf::cache {
namespace {

constexpr int kFolderFlags = O_RDONLY | O_DIRECTORY | O_CLOEXEC;

/// What a cache holds tells of its owner's sources, so new folders are private.
void makeFolders(const std::string &path) {
  for (size_t end = 0; end != std::string::npos;) {
    end = path.find('/', end + 1);
    mkdir(path.substr(0, end).c_str(), 0700);
  }
}

/// A write past `ulimit -f` would end the process.
bool mayGrowTo(uint64_t size) {
  rlimit limit;
  return getrlimit(RLIMIT_FSIZE, &limit) == 0 && size <= limit.rlim_cur;
}

} // namespace

Handle::~Handle() {
  if (*this)
    close(descriptor_);
}

Handle Handle::ifTrusted(mode_t type) && {
  struct stat info;
  const bool isTrusted = fstat(descriptor_, &info) == 0 && (info.st_mode & S_IFMT) == type &&
                         (info.st_uid == geteuid() || info.st_uid == 0) &&
                         (info.st_mode & (S_IWGRP | S_IWOTH)) == 0;
  return isTrusted ? std::move(*this) : Handle();
}

Handle Handle::root(const std::string &path, bool create) {
  if (create)
    makeFolders(path);
  Handle opened(open(path.c_str(), kFolderFlags));
  if (!opened)
    return {};
  Handle trusted = std::move(opened).ifTrusted(S_IFDIR);
  static Complaint complain;
  if (!trusted)
    complain("the cache in " + path +
             " is not used, since another user could put machine code there; own it and run "
             "chmod go-w on it, or set NORMFUSE_CACHE_DIR to another folder or to off");
  return trusted;
}

Handle Handle::folder(const std::string &name, bool create) const {
  if (create)
    mkdirat(descriptor_, name.c_str(), 0755);
  return Handle(openat(descriptor_, name.c_str(), kFolderFlags | O_NOFOLLOW)).ifTrusted(S_IFDIR);
}

Handle Handle::file(const std::string &name, int flags) const {
  // Without O_NONBLOCK, opening a pipe would wait.
  return Handle(
             openat(descriptor_, name.c_str(), flags | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0644))
      .ifTrusted(S_IFREG);
}

std::vector<std::string> Handle::names() const {
  Handle again(openat(descriptor_, ".", kFolderFlags));
  DIR *listing = fdopendir(again.descriptor_);
  if (!listing)
    return {};
  again.descriptor_ = -1; // The listing closes it.
  std::vector<std::string> names;
  while (const dirent *entry = readdir(listing))
    names.emplace_back(entry->d_name);
  closedir(listing);
  return names;
}

std::optional<struct stat> Handle::statusOf(const std::string &name) const {
  struct stat info;
  if (fstatat(descriptor_, name.c_str(), &info, AT_SYMLINK_NOFOLLOW) != 0 || !S_ISREG(info.st_mode))
    return std::nullopt;
  return info;
}

bool Handle::rename(const std::string &from, const std::string &to) const {
  return renameat(descriptor_, from.c_str(), descriptor_, to.c_str()) == 0;
}

bool Handle::remove(const std::string &name) const {
  return unlinkat(descriptor_, name.c_str(), 0) == 0 || errno == ENOENT;
}

uint64_t Handle::size() const {
  struct stat info;
  return fstat(descriptor_, &info) == 0 ? info.st_size : 0;
}

std::optional<std::string> Handle::read(uint64_t offset, uint64_t count) const {
  if (const uint64_t all = size(); offset > all || count > all - offset)
    return std::nullopt;
  std::string bytes(count, '\0');
  for (uint64_t done = 0; done < count;) {
    const ssize_t got = llvm::sys::RetryAfterSignal(-1, pread, descriptor_, &bytes[done],
                                                    count - done, offset + done);
    if (got <= 0)
      return std::nullopt;
    done += got;
  }
  return bytes;
}

bool Handle::append(std::string_view bytes) const {
  if (!mayGrowTo(size() + bytes.size()))
    return false;
  while (!bytes.empty()) {
    const ssize_t written =
        llvm::sys::RetryAfterSignal(-1, write, descriptor_, bytes.data(), bytes.size());
    if (written <= 0)
      return false;
    bytes.remove_prefix(written);
  }
  return true;
}

bool Handle::resize(uint64_t size) const {
  return mayGrowTo(size) && ftruncate(descriptor_, static_cast<off_t>(size)) == 0;
}

void Handle::touch() const { futimens(descriptor_, nullptr); }

} // namespace nf::cache
