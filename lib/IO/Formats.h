// What the readers of whole files take from one another.
#pragma once

#include "normfuse/IO/Archive.h"

#include "llvm/Support/JSON.h"

namespace nf::io {

/// `path` is for messages.
Result<StoredTensor> parseNpy(const std::string &path, const Contents &file);
Result<Archive::Readers> listNpz(const std::string &path, const Contents &file);

/// Refuses deep nesting and a repeated key. `what` names the text in messages.
Result<llvm::json::Object> parseObject(const std::string &path, llvm::StringRef what,
                                       llvm::StringRef text);

/// The error for a tensor that is not among `names`.
Status reportMissing(const std::string &path, const std::string &name,
                     const std::vector<std::string> &names);

} // namespace nf::io
