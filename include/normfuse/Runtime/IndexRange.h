// Checks the elements of an `Int` argument in host memory.
#pragma once

#include "normfuse/Runtime/Program.h"
#include "normfuse/Runtime/TensorView.h"
#include "normfuse/Support/Status.h"

namespace nf {

/// An IndexCheck with the sizes of a call. It refers to the check and its operand.
class IndexRange {
public:
  static Result<IndexRange> bind(const IndexCheck &check, const Operand &operand,
                                 const SymbolValues &symbols);

  int parameter() const { return operand_->index; }
  int64_t limit() const { return limit_; }
  /// The error names the first element that is out of range.
  Status check(const void *argument) const;

private:
  template <typename T>
  const T *findStray(const T *first, int axis) const;

  const IndexCheck *check_ = nullptr;
  const Operand *operand_ = nullptr;
  TensorView part_;
  int64_t offset_ = 0, least_ = 0, limit_ = 0;
};

} // namespace nf
