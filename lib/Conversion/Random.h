// The hash behind nf.random_mask, in scalar integer ops. docs/language.md defines it.
#pragma once

#include "mlir/IR/ImplicitLocOpBuilder.h"

namespace nf {

/// Whether the element at `index` is kept. With `isNarrow`, the index is below 2³².
mlir::Value emitRandomMask(mlir::ImplicitLocOpBuilder builder, mlir::Value p, mlir::Value seed,
                           mlir::Value index, bool isNarrow);

} // namespace nf
