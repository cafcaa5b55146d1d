#ifndef NORMFUSE_KERNEL_OPS
#define NORMFUSE_KERNEL_OPS

include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"
include "normfuse/Dialect/NF/IR/NFBase.td"

def Kernel_Dialect : Dialect {
  let name = "kernel";
  let cppNamespace = "::nf::kernel";
  let summary = "Loop nests over rows and columns, before any target is chosen";
  let description = [{
    A kernel says what happens to one element, in scalar `arith` and `math` ops, and where elements
    meet in reductions. Loops, vectors, threads and the place of each value are the schedule's.

    A program is a `func.func` of allocations and launches, with no results. Argument `i` is the
    program's operand `i`: a buffer, an `f64` or an `i64`. A buffer argument has `kernel.address`, its
    address modulo 64 as a symbolic size. A buffer from `kernel.alloc` is aligned to 256 bytes.

    A position is `offset + sum(strides[a] * index[a])` over the axes of the nest, rows first, and
    counts elements. Strides may be zero or negative.

    A buffer of `i1` holds one bit an element, the lowest bit of each byte first, and is aligned to
    four bytes. Any nest may load from it, at any position. Only a product's epilogue stores to it,
    with stride 1 along the columns; the offset and the other strides are then multiples of 32, and
    the store owns the rest of each row's last 32 bits.
  }];
  let dependentDialects = ["::nf::NFDialect"];
  let useDefaultTypePrinterParser = 1;
}

def Kernel_Buffer : TypeDef<Kernel_Dialect, "Buffer"> {
  let mnemonic = "buffer";
  let summary = "memory of `f16`, `bf16`, `f32` or `f64` elements, of `i32` or `i64`, of bytes as `i8`, or of bits as `i1`";
  let parameters = (ins "::mlir::Type":$elementType);
  let assemblyFormat = "`<` $elementType `>`";
}

class Kernel_Op<string mnemonic, list<Trait> traits = []> : Op<Kernel_Dialect, mnemonic, traits>;

class Kernel_ElementOf<string value> : TypesMatchWith<"the value is an element of the buffer",
    "buffer", value, "::llvm::cast<BufferType>($_self).getElementType()">;

// An op inside a nest that has a position.
class Kernel_PositionedOp<string mnemonic, dag operands, list<Trait> traits = []>
    : Kernel_Op<mnemonic, traits # [HasParent<"NestOp">]> {
  let arguments = !con(operands, (ins NF_Size:$offset, NF_Sizes:$strides));
  let hasVerifier = 1;
  string position = " `at` custom<Size>($offset) `by` custom<Sizes>($strides) ";
}

def Kernel_AllocOp : Kernel_Op<"alloc"> {
  let summary = "Memory between launches, of `count` elements, not cleared";
  let arguments = (ins NF_Size:$count);
  let results = (outs Kernel_Buffer:$buffer);
  let assemblyFormat = "custom<Size>($count) attr-dict `:` qualified(type($buffer))";
}

def Kernel_LaunchOp : Kernel_Op<"launch", [SingleBlock, NoTerminator, NoRegionArguments]> {
  let summary = "One kernel: a product, a chain, a sort, one nest with reductions or in order, or independent nests with none";
  let arguments = (ins StrAttr:$name);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$name attr-dict-with-keyword $region";
  let hasRegionVerifier = 1;
}

def Kernel_ProductOp : Kernel_Op<"product", [SingleBlock, NoTerminator, NoRegionArguments,
                                             HasParent<"LaunchOp">]> {
  let summary = "A matrix product of what two nests feed, whose sums a third nest takes";
  let description = [{
    | Nest | Rows | Columns | Has |
    |---|---|---|---|
    | left | the batch axes, `M` | the depth axes | one `kernel.feed` |
    | right | the batch axes, `N` | the depth axes | one or two `kernel.feed`s |
    | epilogue | the batch axes, `M` | `N` | a `kernel.sum` for each right feed, and stores |

    There is usually one depth axis. Any size may be 0 at run time; with no depth, the sums are 0.
    All feeds have one type, and the sums are `f32`, or `f64` if the feeds are. No nest has workers,
    segments or a `kernel.total`.

    An operand's nest may have a `kernel.reduce`, which its feeds may use. It may store one value
    for each row, and nothing else; the product then has at least one tile for each such row. Such a
    store must run only once, although the nest runs for many tiles, and perhaps for batches along
    which the store does not move. The epilogue has no reduction and runs once for each element.
    Nothing that one nest stores is read by another.
  }];
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "attr-dict-with-keyword $region";
  let hasRegionVerifier = 1;
}

def Kernel_ChainOp : Kernel_Op<"chain", [SingleBlock, NoTerminator, NoRegionArguments,
                                         HasParent<"LaunchOp">]> {
  let summary = "Products whose sums, after a map, feed other products; as in attention";
  let description = [{
    The middle of a chain is a nest whose rows are the batch axes, the group axes and `M`, and whose
    one column axis is `N`. Its elements are never in memory. The region holds, in order:

    1. For each of one or two *scores*, two `kernel.matrix` ops of one width: the first lies along
       the rows, and the second along the columns. `kernel.sum i` in the middle is score `i`: the
       sum of their products over the width.
    2. The middle. It has no store and no reduction, and a `kernel.feed` for each output.
    3. For each of one to three *outputs*, a `kernel.matrix` and an epilogue, which takes
       `kernel.sum 0`: the feed times the matrix. A matrix along the columns is summed over `N`, and
       its epilogue's rows are the middle's. One along the rows is summed over the group axes and
       `M`, and its epilogue's rows are the batch axes and `N`. The columns are the width.

    Matrices and feeds have one type, and the sums are `f32`, or `f64` if the feeds are. Any size but
    a width may be 0 at run time; a sum of nothing is 0. No epilogue stores what another nest or a
    matrix reads.

    With a `diagonal`, only the elements with `n <= m + diagonal` exist: the others add nothing to
    any sum or statistic, whatever the middle would compute for them.

    A middle with a `kernel.weight` has one output, summed over `N`, whose feed is proportional to
    that weight. A schedule may thus shift by the largest value so far, and rescale its sums. That
    epilogue may take `kernel.statistic`s, and store one value for each row.
  }];
  let arguments = (ins OptionalAttr<NF_Size>:$diagonal);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "(`diagonal` custom<Size>($diagonal)^)? attr-dict-with-keyword $region";
  let hasRegionVerifier = 1;
}

def Kernel_MatrixOp : Kernel_Op<"matrix", [HasParent<"ChainOp">]> {
  let summary = "A vector in memory for each row of a chain's middle, or for each column";
  let description = [{
    `strides` are for the axes of the middle, and `step` is along the width. Along the rows, the
    stride of `N` is 0. Along the columns, those of the group axes and `M` are.
  }];
  let arguments = (ins Kernel_Buffer:$buffer, NF_Size:$offset, NF_Sizes:$strides, I64Attr:$width,
                       NF_Size:$step, UnitAttr:$along_columns);
  let assemblyFormat = [{
    $buffer `at` custom<Size>($offset) `by` custom<Sizes>($strides) `width` $width
    `step` custom<Size>($step) (`along_columns` $along_columns^)? attr-dict `:`
    qualified(type($buffer))
  }];
}

def Kernel_WeightOp : Kernel_Op<"weight", [Pure, SameOperandsAndResultType, HasParent<"NestOp">]> {
  let summary = "`exp(value - largest)` in a chain's middle, for the largest value of the row";
  let description = [{ Where the largest is minus infinity, it is 0. A NaN makes the row's sums NaN. }];
  let arguments = (ins AnyFloat:$value);
  let results = (outs AnyFloat:$result);
  let assemblyFormat = "$value attr-dict `:` type($result)";
}

def Kernel_StatisticOp : Kernel_Op<"statistic", [Pure, HasParent<"NestOp">]> {
  let summary = "Of a row in a chain: the `max` of the values that are weighed, or the `sum` of the weights";
  let description = [{
    With no elements they are minus infinity and 0. In a row with a NaN, the `max` may be anything.
  }];
  let arguments = (ins NF_ReduceKind:$kind);
  let results = (outs AnyFloat:$result);
  let assemblyFormat = "$kind attr-dict `:` type($result)";
}

def Kernel_FeedOp : Kernel_Op<"feed", [HasParent<"NestOp">]> {
  let summary = "An element of a product's operand";
  let arguments = (ins AnyFloat:$value);
  let assemblyFormat = "$value attr-dict `:` type($value)";
}

def Kernel_SumOp : Kernel_Op<"sum", [Pure, HasParent<"NestOp">]> {
  let summary = "An element of the product of the left feed and right feed `index`, or of one in a chain";
  let arguments = (ins I64Attr:$index);
  let results = (outs AnyFloat:$result);
  let assemblyFormat = "$index attr-dict `:` type($result)";
}

def Kernel_NestOp : Kernel_Op<"nest", [SingleBlock, NoTerminator, NoRegionArguments,
                                       ParentOneOf<["LaunchOp", "ProductOp", "ChainOp"]>]> {
  let summary = "Runs its body for every row and column";
  let description = [{
    Rows and columns are each a list of axes, slowest first. There may be no row axes, which is one
    row; there is at least one column axis. A size may be 0 at run time.

    The first `batch_axes` row axes count batches, each with accumulations of its own. The first
    `segment_axes` column axes cut a row into at most 512 segments, which can be reduced one by one.

    A nest with a `kernel.accumulate` or a `kernel.partial` has `workers`, the name of a symbol that
    the schedule must define, as a size of at least 1: into how many shares it divides the rows of
    each batch, or the columns of each row. Without a `kernel.reduce`, that number and the shares
    depend only on the size of a batch or of a row, so that a sample has the same bits in any company.

    A nest that is `in_order` has at most one row axis, along which each column is a recurrence. It
    has no reduction and no `kernel.total`. A store that does not move along the rows happens once,
    after the last row, even if there is none. It may overwrite what the nest loads from that place,
    for any purpose. A store that does not move along the columns needs at least one column.
  }];
  let arguments = (ins NF_Sizes:$rows, NF_Sizes:$columns, OptionalAttr<StrAttr>:$workers,
                       DefaultValuedAttr<I64Attr, "0">:$batch_axes,
                       DefaultValuedAttr<I64Attr, "0">:$segment_axes, UnitAttr:$in_order);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    `rows` custom<Sizes>($rows) `columns` custom<Sizes>($columns) (`batch_axes` $batch_axes^)?
    (`segment_axes` $segment_axes^)? (`workers` $workers^)? (`in_order` $in_order^)?
    attr-dict-with-keyword $region
  }];
  let hasRegionVerifier = 1;
}

// Not pure: two carries that start alike are still two.
def Kernel_CarryOp : Kernel_Op<"carry", [SameOperandsAndResultType, HasParent<"NestOp">]> {
  let summary = "What the row before has passed on, or in the first row `initial`";
  let description = [{ One that is `shared` is the same in all columns. }];
  let arguments = (ins AnyFloat:$initial, UnitAttr:$shared);
  let results = (outs AnyFloat:$result);
  let assemblyFormat = "$initial (`shared` $shared^)? attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Kernel_PassOp : Kernel_Op<"pass", [SameTypeOperands, HasParent<"NestOp">]> {
  let summary = "Gives a carry its value for the next row";
  let arguments = (ins AnyFloat:$value, AnyFloat:$carry);
  let assemblyFormat = "$value `to` $carry attr-dict `:` type($value)";
}

def Kernel_LastOp : Kernel_Op<"last", [Pure, SameOperandsAndResultType, HasParent<"NestOp">]> {
  let summary = "A carry after the last row; nothing that varies by row may use it";
  let arguments = (ins AnyFloat:$carry);
  let results = (outs AnyFloat:$result);
  let assemblyFormat = "$carry attr-dict `:` type($result)";
}

def Kernel_IndexOp : Kernel_PositionedOp<"index", (ins), [Pure]> {
  let summary = "A position as a number; with no strides, a size";
  let results = (outs I64:$result);
  let assemblyFormat = position # "attr-dict";
}

def Kernel_LoadOp : Kernel_PositionedOp<"load",
    (ins Kernel_Buffer:$buffer, Optional<I1>:$mask, Optional<I64>:$pick, OptionalAttr<NF_Size>:$pitch),
    [Pure, AttrSizedOperandSegments, Kernel_ElementOf<"result">]> {
  let summary = "Reads an element. Where the mask is false, reads nothing and gives any value";
  let results = (outs AnyType:$result);
  let description = [{
    With a `pick`, the position is `pick * pitch` further on. Such a load has a mask that varies
    wherever the pick does, and is not of bits.
  }];
  let builders = [OpBuilder<(ins "::mlir::Type":$type, "::mlir::Value":$buffer, "::mlir::Value":$mask,
                                 "const ::nf::Size &":$offset, "::llvm::ArrayRef<::nf::Size>":$strides), [{
    build($_builder, $_state, type, buffer, mask, ::mlir::Value(), ::nf::SizeAttr(), offset, strides);
  }]>];
  let assemblyFormat = "$buffer" # position # [{
    (`plus` $pick^ `times` custom<Size>($pitch))? (`if` $mask^)? attr-dict `:` qualified(type($buffer))
  }];
}

def Kernel_SortOp : Kernel_Op<"sort", [HasParent<"LaunchOp">]> {
  let summary = "Lists the places of `count` indices by the value that each holds";
  let description = [{
    Index `n` lies at `offset + n * stride`, and if negative counts back from `limit`. Those that
    hold `v` are listed, in rising order, from `order[starts[v]]` up to `order[starts[v + 1]]`. Both
    buffers are of `i64`. `starts[limit]` is how many indices are in range, and the rest of `order`
    means nothing. A sort is all of its launch.
  }];
  let arguments = (ins Kernel_Buffer:$indices, NF_Size:$offset, NF_Size:$stride, NF_Size:$count,
                       NF_Size:$limit, Kernel_Buffer:$starts, Kernel_Buffer:$order);
  let assemblyFormat = [{
    $indices `at` custom<Size>($offset) `by` custom<Size>($stride) `count` custom<Size>($count)
    `below` custom<Size>($limit) `into` $starts `,` $order attr-dict `:` type(operands)
  }];
}

def Kernel_CollectOp : Kernel_PositionedOp<"collect",
    (ins Kernel_Buffer:$buffer, Kernel_Buffer:$order, I64:$begin, I64:$end, NF_Size:$pitch), [Pure]> {
  let summary = "Sums, for each `j` from `begin` up to `end`, the element `order[j] * pitch` further on";
  let description = [{ The sum is `f32` or `f64`. Only a nest with no reduction has this op. }];
  let results = (outs AnyFloat:$result);
  let assemblyFormat = "$buffer" # position # [{
    `plus` $order `[` $begin `to` $end `]` `times` custom<Size>($pitch) attr-dict `:`
    qualified(type($buffer)) `,` qualified(type($order)) `->` type($result)
  }];
}

def Kernel_StoreOp : Kernel_PositionedOp<"store", (ins AnyType:$value, Kernel_Buffer:$buffer),
                                         [Kernel_ElementOf<"value">]> {
  let summary = "Writes an element; once for each row or segment if it does not move along it";
  let description = [{
    A buffer is both read and written in a nest only to update it, where the load has the store's
    position and feeds that store alone.
  }];
  let assemblyFormat = "$value `,` $buffer" # position # "attr-dict `:` qualified(type($buffer))";
}

def Kernel_ReduceOp : Kernel_Op<"reduce", [Pure, SameOperandsAndResultType, HasParent<"NestOp">]> {
  let summary = "Combines a value along the row, or along each segment; `max` and `min` keep NaN";
  let description = [{ The kind is never `spread`: a row at hand takes two sweeps instead. }];
  let arguments = (ins NF_ReduceKind:$kind, AnyFloat:$value, UnitAttr:$per_segment);
  let results = (outs AnyFloat:$result);
  let assemblyFormat = "$kind $value (`per_segment` $per_segment^)? attr-dict `:` type($result)";
}

def Kernel_AccumulateOp : Kernel_Op<"accumulate", [HasParent<"NestOp">, Kernel_ElementOf<"value">]> {
  let summary = "Combines a value down the columns, over the rows of each worker";
  let description = [{
    Worker `w` of batch `b` leaves its result for column `c`, both counted in row-major order, in
    element `w * pitch + b * columns + c`, where `pitch` is `batches * columns`. With `per_row` the
    value is one for each row, and `columns` counts as 1. A worker with no rows leaves the identity.

    A `spread` is never `per_row`. It leaves three numbers, at `3 * w * pitch` and each `pitch`
    after the last: how many values it saw, their mean, and their spread about it. With no values
    all three are 0.
  }];
  let arguments = (ins NF_ReduceKind:$kind, AnyFloat:$value, Kernel_Buffer:$buffer, UnitAttr:$per_row);
  let assemblyFormat = [{
    $kind $value `,` $buffer (`per_row` $per_row^)? attr-dict `:` qualified(type($buffer))
  }];
}

def Kernel_PartialOp : Kernel_Op<"partial", [HasParent<"NestOp">, Kernel_ElementOf<"value">]> {
  let summary = "Combines a value over each worker's share of a row";
  let description = [{
    This splits rows that are too long for one team, in a nest with no other kind of reduction.
    Worker `w` leaves its result for row `r` in element `w * pitch + r`, where `pitch` is the number
    of rows. An empty share and a `spread` are left as by `kernel.accumulate`.
  }];
  let arguments = (ins NF_ReduceKind:$kind, AnyFloat:$value, Kernel_Buffer:$buffer);
  let assemblyFormat = "$kind $value `,` $buffer attr-dict `:` qualified(type($buffer))";
}

def Kernel_TotalOp : Kernel_PositionedOp<"total",
    (ins NF_ReduceKind:$kind, Kernel_Buffer:$buffer, Optional<I1>:$mask, NF_Size:$count, NF_Size:$pitch),
    [Pure, Kernel_ElementOf<"result">]> {
  let summary = "Combines, in a fixed order, `count` loads that lie `pitch` apart";
  let description = [{
    For a `spread` it combines `count` triples, as workers leave them, and gives the spread of all
    their values about the common mean. A `mean`, which no other op has, gives that mean from the
    same triples.
  }];
  let results = (outs AnyFloat:$result);
  let assemblyFormat = "$kind $buffer" # position # [{
    (`if` $mask^)? `count` custom<Size>($count) `pitch` custom<Size>($pitch) attr-dict `:`
    qualified(type($buffer))
  }];
}

#endif
