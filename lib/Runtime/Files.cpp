#include "normfuse/Runtime/Files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>

namespace nf {
namespace {

struct Closer {
  void operator()(FILE *file) const { std::fclose(file); }
};
using File = std::unique_ptr<FILE, Closer>;

using Producer = std::function<void(const Sink &)>;

Status failure(const char *verb, const std::string &path,
               const std::string &why = std::strerror(errno)) {
  return {StatusCode::InvalidFile, path + ": cannot " + verb + ": " + why};
}

/// These give 0, or the first `errno`.
int writeTo(FILE *file, const Producer &produce) {
  int error = 0;
  produce([&](std::string_view bytes) {
    if (error == 0 && !bytes.empty() && std::fwrite(bytes.data(), bytes.size(), 1, file) != 1)
      error = errno;
  });
  return error == 0 && std::fflush(file) != 0 ? errno : error;
}

/// A new name survives a power cut only once its folder is on the disk.
int syncFolder(const std::string &folder) {
  const int handle =
      open(folder.empty() ? "." : folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  const int error = handle < 0 || fsync(handle) != 0 ? errno : 0;
  if (handle >= 0)
    close(handle);
  // Nothing more can be done for a folder that may not be read, or that its system cannot sync.
  return error == EACCES || error == EINVAL ? 0 : error;
}

/// Writes a file beside `path`, then renames it.
int replace(const std::string &path, std::optional<mode_t> permissions, const Producer &produce) {
  const std::string folder = path.substr(0, path.rfind('/') + 1);
  // Not mkstemp, which ignores the umask.
  const std::string stem = folder + ".normfuse-" + std::to_string(getpid());
  std::string temporary;
  File file;
  for (unsigned attempt = 0; !file; ++attempt) {
    temporary = stem + "-" + std::to_string(attempt);
    file.reset(std::fopen(temporary.c_str(), "wbxe"));
    if (!file && errno != EEXIST)
      return errno;
  }
  int error = permissions && fchmod(fileno(file.get()), *permissions) != 0
                  ? errno
                  : writeTo(file.get(), produce);
  if (error == 0 &&
      (fsync(fileno(file.get())) != 0 || std::rename(temporary.c_str(), path.c_str()) != 0))
    error = errno;
  if (error == 0)
    return syncFolder(folder);
  std::remove(temporary.c_str());
  return error;
}

int write(const std::string &path, const Producer &produce) {
  struct stat info;
  if (stat(path.c_str(), &info) != 0)
    return replace(path, std::nullopt, produce);
  if (!S_ISREG(info.st_mode)) {
    File file(std::fopen(path.c_str(), "wbe"));
    return file ? writeTo(file.get(), produce) : errno;
  }
  char target[PATH_MAX];
  if (!realpath(path.c_str(), target) || access(target, W_OK) != 0)
    return errno;
  return replace(target, info.st_mode & ALLPERMS, produce);
}

} // namespace

Result<std::string> readWholeFile(const std::string &path, size_t maxBytes) {
  File file(std::fopen(path.c_str(), "rbe"));
  if (!file)
    return failure("read", path);
  auto tooLarge = [&] {
    return failure("read", path, "it has more than " + std::to_string(maxBytes) + " bytes");
  };
  if (struct stat info;
      fstat(fileno(file.get()), &info) == 0 && static_cast<size_t>(info.st_size) > maxBytes)
    return tooLarge();
  std::string contents;
  char block[16384];
  while (size_t count = std::fread(block, 1, sizeof block, file.get())) {
    if (contents.size() + count > maxBytes)
      return tooLarge();
    contents.append(block, count);
  }
  if (std::ferror(file.get()))
    return failure("read", path);
  return contents;
}

Status replaceFile(const std::string &path, const Producer &produce) {
  int error = write(path, produce);
  return error == 0 ? Status() : failure("write", path, std::strerror(error));
}

} // namespace nf
