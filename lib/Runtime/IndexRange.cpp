#include "normfuse/Runtime/IndexRange.h"

#include "normfuse/Runtime/Binding.h"

namespace nf {

Result<IndexRange> IndexRange::bind(const IndexCheck &check, const Operand &operand,
                                    const SymbolValues &symbols) {
  Operand part = operand;
  part.sizes = check.sizes;
  part.strides = check.strides;
  NF_ASSIGN(view, evaluate(part, symbols));
  IndexRange range;
  range.check_ = &check;
  range.operand_ = &operand;
  range.part_ = view;
  for (auto [value, size] :
       {std::pair(&range.offset_, &check.offset), std::pair(&range.least_, &check.least),
        std::pair(&range.limit_, &check.limit)}) {
    std::optional<int64_t> found = size->evaluate(symbols);
    if (!found)
      return invalidArgument("these arguments leave " + size->str() + " unknown or too large");
    *value = *found;
  }
  return range;
}

template <typename T>
const T *IndexRange::findStray(const T *first, int axis) const {
  if (axis == part_.rank)
    return (*first >= least_ && *first < limit_) || check_->ignored == *first ? nullptr : first;
  for (int64_t i = 0; i < part_.sizes[axis]; ++i)
    if (const T *stray = findStray(first + i * part_.strides[axis], axis + 1))
      return stray;
  return nullptr;
}

Status IndexRange::check(const void *argument) const {
  if (part_.elementCount() == 0)
    return {};
  if (!argument)
    return invalidArgument(operand_->label + " has no memory");
  auto search = [&]<typename T>(const T *elements) -> Status {
    const T *stray = findStray(elements + offset_, 0);
    if (!stray)
      return {};
    return invalidArgument(check_->location + ": error: " + operand_->label + " holds the index " +
                           std::to_string(*stray) + ", which is out of range for a length of " +
                           std::to_string(limit_));
  };
  return part_.dtype == DType::I32 ? search(static_cast<const int32_t *>(argument))
                                   : search(static_cast<const int64_t *>(argument));
}

} // namespace nf
