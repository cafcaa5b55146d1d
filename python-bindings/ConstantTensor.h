// What nf.constant gives.
#pragma once

#include "Library.h"

#include "normfuse/Runtime/Constant.h"

namespace nf::python {

class ConstantTensor {
public:
  /// Nothing else may refer to the memory of `tensor`.
  explicit ConstantTensor(nb::object tensor) : tensor_(std::move(tensor)) {}

  /// Null for any other object.
  static ConstantTensor *of(nb::handle object) {
    static const nb::handle type = nb::type<ConstantTensor>();
    return object.type().is(type) && nb::inst_ready(object) ? nb::inst_ptr<ConstantTensor>(object)
                                                            : nullptr;
  }
  /// The tensor that `object` stands for.
  static nb::handle unwrap(nb::handle object) {
    ConstantTensor *constant = of(object);
    return constant ? constant->tensor_ : object;
  }

  /// `view` is that of the tensor, which a call has read.
  Argument argument(const TensorView &view) {
    if (!constant_)
      constant_ = std::make_unique<Constant>(view);
    Argument argument = *constant_;
    argument.tensor = view; // A library may export it anew for each call.
    return argument;
  }
  size_t packedBytes() const { return constant_ ? constant_->packedBytes() : 0; }
  const nb::object &tensor() const { return tensor_; }

private:
  nb::object tensor_;
  std::unique_ptr<Constant> constant_;
};

} // namespace nf::python
