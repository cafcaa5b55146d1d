#include "normfuse/IO/Archive.h"

#include "Formats.h"
#include "Packing.h"

#include "normfuse/IO/Safetensors.h"

#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Path.h"

#include <mutex>

using llvm::StringRef;

namespace nf::io {
namespace {

Result<Archive::Readers> listSafetensors(const std::string &path) {
  NF_ASSIGN(opened, Safetensors::open(path));
  auto file = std::make_shared<const Safetensors>(std::move(opened));
  Archive::Readers readers;
  for (const std::string &name : file->names())
    readers[name] = [file, name] { return file->tensor(name); };
  return readers;
}

/// An index that was downloaded must not be able to name any file of this machine.
bool staysInFolder(StringRef shard) {
  namespace path = llvm::sys::path;
  return !shard.empty() && !shard.contains('\0') && path::is_relative(shard) &&
         std::find(path::begin(shard), path::end(shard), "..") == path::end(shard);
}

/// Opened at its first use, since people often fetch only the shards that they need.
class Shard {
public:
  explicit Shard(std::string path) : path_(std::move(path)) {}

  Result<StoredTensor> tensor(const std::string &name) {
    std::unique_lock lock(mutex_);
    if (!file_) {
      NF_ASSIGN(opened, Safetensors::open(path_));
      file_ = std::move(opened);
    }
    lock.unlock();
    return file_->tensor(name);
  }

private:
  std::string path_;
  std::mutex mutex_;
  std::optional<Safetensors> file_;
};

Result<Archive::Readers> listShards(const std::string &path, StringRef text) {
  if (text.size() > kMaxSafetensorsHeaderBytes)
    return fileError(path, llvm::formatv("the index has {0} bytes; the limit is {1}", text.size(),
                                         kMaxSafetensorsHeaderBytes));
  NF_ASSIGN(index, parseObject(path, "the index", text));
  const llvm::json::Object *shards = index.getObject("weight_map");
  if (!shards)
    return fileError(path, "not the index of a sharded model: it has no 'weight_map'");
  // Not the folder that a link leads to: in a hub's cache, each file is a link to a hash.
  std::string folder = path.substr(0, path.rfind('/') + 1);
  std::map<StringRef, std::shared_ptr<Shard>> files;
  Archive::Readers readers;
  for (const auto *item : llvm::json::sortedElements(*shards)) {
    std::string name = item->first.str();
    std::optional<StringRef> shard = item->second.getAsString();
    if (!shard || !staysInFolder(*shard))
      return fileError(path, "the shard of '" + name + "' is not a file in the index's folder");
    std::shared_ptr<Shard> &file = files[*shard];
    if (!file)
      file = std::make_shared<Shard>(folder + shard->str());
    readers[name] = [file, name] { return file->tensor(name); };
  }
  return readers;
}

Result<Archive::Readers> list(const std::string &path) {
  NF_ASSIGN(file, readFile(path));
  StringRef bytes = file.bytes;
  if (bytes.starts_with("PK\3\4") || bytes.starts_with("PK\5\6"))
    return listNpz(path, file);
  // The length of a safetensors header may begin as a brace does, but text has no zero byte.
  bytes.consume_front("\xEF\xBB\xBF");
  bool isText = !bytes.take_front(sizeof(uint64_t)).contains('\0');
  return isText && bytes.ltrim().starts_with("{") ? listShards(path, bytes) : listSafetensors(path);
}

} // namespace

Result<Archive> Archive::open(const std::string &path) {
  NF_ASSIGN(readers, list(path));
  return Archive(path, std::move(readers));
}

std::vector<std::string> Archive::names() const {
  auto keys = llvm::make_first_range(readers_);
  return {keys.begin(), keys.end()};
}

Result<StoredTensor> Archive::tensor(const std::string &name) const {
  auto found = readers_.find(name);
  if (found == readers_.end())
    return reportMissing(path_, name, names());
  return found->second();
}

} // namespace nf::io
