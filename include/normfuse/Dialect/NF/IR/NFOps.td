#ifndef NORMFUSE_NF_OPS
#define NORMFUSE_NF_OPS

include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"
include "normfuse/Dialect/NF/IR/NFBase.td"

def NF_Tensor : TypeDef<NF_Dialect, "Tensor"> {
  let mnemonic = "tensor";
  let summary = "tensor with symbolic sizes";
  let description = [{
    `!nf.tensor<[N, 2 * D], bf16>`. Elements are `f16`, `bf16`, `f32`, `f64` or `i1`; and in memory
    also `f8E4M3FN`, `f8E5M2` or `i8`. Integers are `i32` or `i64`, and a run-time integer is an
    `i64` of rank 0.
  }];
  let parameters = (ins NF_SizesParameter:$shape, "::mlir::Type":$elementType);
  let genStorageClass = 0;
  let builders = [TypeBuilderWithInferredContext<
      (ins "::llvm::ArrayRef<::nf::Size>":$shape, "::mlir::Type":$elementType),
      [{ return $_get(elementType.getContext(), shape, elementType); }]>];
  let hasCustomAssemblyFormat = 1;
  let extraClassDeclaration = [{
    int getRank() const { return static_cast<int>(getShape().size()); }
    bool isMask() const { return getElementType().isInteger(1); }
    bool holdsIntegers() const { return getElementType().isInteger(32) || getElementType().isInteger(64); }
    bool isInteger() const { return getRank() == 0 && getElementType().isInteger(64); }
    TensorType withShape(::llvm::ArrayRef<Size> shape) const { return get(shape, getElementType()); }
    TensorType withElementType(::mlir::Type type) const { return get(getShape(), type); }
  }];
}

class NF_TensorWhere<string condition, string summary> : Type<
    And<[NF_Tensor.predicate, CPred<"::llvm::cast<::nf::TensorType>($_self)." # condition>]>,
    summary, "::nf::TensorType">;
def NF_Floats : NF_TensorWhere<"getElementType().isFloat()", "tensor of floats">;
def NF_Mask : NF_TensorWhere<"isMask()", "mask">;
def NF_Integers : NF_TensorWhere<"holdsIntegers()", "tensor of integers">;
def NF_Numbers : AnyTypeOf<[NF_Floats, NF_Integers], "tensor of floats or integers", "::nf::TensorType">;
def NF_Integer : NF_TensorWhere<"isInteger()", "run-time integer">,
    BuildableType<"::nf::TensorType::get({}, $_builder.getI64Type())">;

class NF_Trait<string name> : NativeOpTrait<name> { let cppNamespace = "::nf::trait"; }
def NF_Elementwise : NF_Trait<"Elementwise">;
def NF_Composite : NF_Trait<"Composite">;
def NF_View : NF_Trait<"View">;

class NF_Op<string mnemonic, list<Trait> traits = []> : Op<NF_Dialect, mnemonic, traits>;

//===----------------------------------------------------------------------===//
// Scalars and checks
//===----------------------------------------------------------------------===//

def NF_ConstantOp : NF_Op<"constant", [Pure, ConstantLike]> {
  let summary = "A number, or for a mask 0 or 1; of rank 0";
  let arguments = (ins F64Attr:$value);
  let results = (outs NF_Tensor:$result);
  let builders = [OpBuilder<(ins "double":$value, "::mlir::Type":$elementType), [{
    build($_builder, $_state, TensorType::get({}, elementType), $_builder.getF64FloatAttr(value));
  }]>];
  let assemblyFormat = "$value attr-dict `:` qualified(type($result))";
  let hasFolder = 1;
  let hasVerifier = 1;
}

def NF_SizeOp : NF_Op<"size", [Pure]> {
  let summary = "A size as a number; of rank 0";
  let arguments = (ins NF_Size:$value);
  let results = (outs NF_Floats:$result);
  let assemblyFormat = "custom<Size>($value) attr-dict `:` qualified(type($result))";
  let hasVerifier = 1;
}

def NF_IntegerOp : NF_Op<"integer", [Pure]> {
  let summary = "A weighted sum of run-time integers and sizes, modulo 2⁶⁴";
  let description = [{
    There is a factor for each input, and then for each size. A constant is a multiple of the size 1.
  }];
  let arguments = (ins Variadic<NF_Integer>:$inputs, NF_Sizes:$sizes, DenseI64ArrayAttr:$factors);
  let results = (outs NF_Integer:$result);
  let assemblyFormat = "`(` $inputs `)` custom<Sizes>($sizes) `times` $factors attr-dict";
  let hasVerifier = 1;
}

def NF_IotaOp : NF_Op<"iota", [Pure]> {
  let summary = "Each element's row-major index";
  let results = (outs NF_Integers:$result);
  let assemblyFormat = "attr-dict `:` qualified(type($result))";
}

def NF_RequireIndicesOp : NF_Op<"require_indices"> {
  let summary = "A demand on the elements of a view of an argument, checked where the host sees them";
  let description = [{ Each is `ignored`, or else at least `least` and below `limit`. }];
  let arguments = (ins NF_Integers:$indices, NF_Size:$least, NF_Size:$limit, OptionalAttr<I64Attr>:$ignored);
  let assemblyFormat = [{
    $indices `from` custom<Size>($least) `below` custom<Size>($limit) (`or` $ignored^)? attr-dict `:`
    qualified(type($indices))
  }];
}

def NF_RandomMaskOp : NF_Op<"random_mask", [Pure]> {
  let summary = "False with probability `p`, by a hash of the seed and the row-major index";
  let description = [{
    The page on the language defines the hash. The index is that in this op's own shape, so a pass
    may cut its axes into factors, but must take a view for any other change. `p` has rank 0.

    `narrow` promises at most 2³² elements, and changes no value.
  }];
  let arguments = (ins NF_Floats:$p, NF_Integer:$seed, UnitAttr:$narrow);
  let results = (outs NF_Mask:$result);
  let assemblyFormat = [{
    $p `seed` $seed (`narrow` $narrow^)? attr-dict `:` qualified(type($p)) `->`
    qualified(type($result))
  }];
  let hasVerifier = 1;
}

def NF_TriangleOp : NF_Op<"triangle", [Pure]> {
  let summary = "A matrix that is true where `column <= row + diagonal`";
  let arguments = (ins NF_Size:$diagonal);
  let results = (outs NF_Mask:$result);
  let assemblyFormat = "custom<Size>($diagonal) attr-dict `:` qualified(type($result))";
  let hasVerifier = 1;
}

def NF_RequireOp : NF_Op<"require"> {
  let summary = "A demand on the sizes, checked at the call";
  let description = [{
    `value` must be zero, or with `at_least` not negative. Each `{}` in the message stands for the
    next of `values`. Every other op assumes that these checks have passed.
  }];
  let arguments = (ins NF_Size:$value, UnitAttr:$at_least, StrAttr:$message, NF_Sizes:$values);
  let assemblyFormat = [{
    custom<Size>($value) (`at_least` $at_least^)? `,` $message custom<Sizes>($values) attr-dict
  }];
}

//===----------------------------------------------------------------------===//
// Elementwise primitives
//===----------------------------------------------------------------------===//

// Operands broadcast: each has rank 0 or the result's, with each size 1 or the result's.
class NF_ElementwiseOp<string mnemonic, string text, dag operands, Type resultType = NF_Floats,
                       list<Trait> traits = [], string elements = "Same">
    : NF_Op<mnemonic, traits # [Pure, NF_Elementwise, InferTypeOpInterface]> {
  let summary = text;
  let arguments = operands;
  let results = (outs resultType:$result);
  let assemblyFormat = "operands attr-dict `:` type(operands)";
  let extraClassDeclaration = [{
    static ::llvm::LogicalResult inferReturnTypes(
        ::mlir::MLIRContext *, std::optional<::mlir::Location> location, ::mlir::ValueRange operands,
        ::mlir::DictionaryAttr, ::mlir::OpaqueProperties, ::mlir::RegionRange,
        ::llvm::SmallVectorImpl<::mlir::Type> &types) {
      return detail::inferElementwise(location, operands, detail::Elements::}] # elements # [{, types);
    }
  }];
}
class NF_UnaryOp<string mnemonic, string text, list<Trait> traits = []>
    : NF_ElementwiseOp<mnemonic, text, (ins NF_Floats:$input), NF_Floats, traits>;
class NF_BinaryOp<string mnemonic, string text, list<Trait> traits = []>
    : NF_ElementwiseOp<mnemonic, text, (ins NF_Floats:$lhs, NF_Floats:$rhs), NF_Floats, traits>;

def NF_AbsOp : NF_UnaryOp<"abs", "Absolute value">;
def NF_ExpOp : NF_UnaryOp<"exp", "Exponential">;
def NF_LogOp : NF_UnaryOp<"log", "Natural logarithm">;
def NF_SqrtOp : NF_UnaryOp<"sqrt", "Square root">;
def NF_RsqrtOp : NF_UnaryOp<"rsqrt", "`1 / sqrt(x)`">;
def NF_TanhOp : NF_UnaryOp<"tanh", "Hyperbolic tangent">;
def NF_SigmoidOp : NF_UnaryOp<"sigmoid", "`1 / (1 + exp(-x))`">;
def NF_ErfOp : NF_UnaryOp<"erf", "Error function">;
def NF_SinOp : NF_UnaryOp<"sin", "Sine">;
def NF_CosOp : NF_UnaryOp<"cos", "Cosine">;
def NF_StopGradientOp : NF_UnaryOp<"stop_gradient", "Its input, with no gradient">;
def NF_HoistOp : NF_ElementwiseOp<"hoist", "Its input, computed once rather than at each use",
                                  (ins NF_Tensor:$input), NF_Tensor>;
def NF_WeightOp : NF_BinaryOp<"weight", "`exp(lhs - rhs)`, where `rhs` stands for the largest `lhs` of a row">;
def NF_PowOp : NF_BinaryOp<"pow", "Power, as C's `pow`">;
def NF_MaximumOp : NF_BinaryOp<"maximum", "The larger; NaN if either is">;
def NF_MinimumOp : NF_BinaryOp<"minimum", "The smaller; NaN if either is">;
def NF_FmaOp : NF_ElementwiseOp<"fma", "`lhs * rhs + addend`, rounded once where hardware can",
                                (ins NF_Floats:$lhs, NF_Floats:$rhs, NF_Floats:$addend)>;
def NF_AndOp : NF_ElementwiseOp<"and", "Both", (ins NF_Mask:$lhs, NF_Mask:$rhs), NF_Mask>;
def NF_OrOp : NF_ElementwiseOp<"or", "Either", (ins NF_Mask:$lhs, NF_Mask:$rhs), NF_Mask>;
def NF_NotOp : NF_ElementwiseOp<"not", "The opposite", (ins NF_Mask:$input), NF_Mask>;

let hasFolder = 1 in {
def NF_NegOp : NF_UnaryOp<"neg", "Negation">;
def NF_AddOp : NF_BinaryOp<"add", "Sum", [Commutative]>;
def NF_SubOp : NF_BinaryOp<"sub", "Difference">;
def NF_MulOp : NF_BinaryOp<"mul", "Product", [Commutative]>;
def NF_DivOp : NF_BinaryOp<"div", "Quotient">;
def NF_SelectOp : NF_ElementwiseOp<"select", "`lhs` where the condition holds, else `rhs`",
    (ins NF_Mask:$condition, NF_Tensor:$lhs, NF_Tensor:$rhs), NF_Tensor, [], "Selected">;

def NF_RoundOp : NF_ElementwiseOp<"round", "The nearest value of a narrower type, ties to even",
                                  (ins NF_Floats:$input, TypeAttr:$to)> {
  let description = [{
    The element type stays. The gradient passes through unrounded. The 8-bit types saturate, even
    from infinity; in `i8`, NaN becomes 0.
  }];
  let assemblyFormat = "$input `to` $to attr-dict `:` type(operands)";
  let hasVerifier = 1;
}

def NF_ConvertOp : NF_Op<"convert", [Pure, NF_Elementwise]> {
  let summary = "Between a type in memory and the compute type, or from a mask to 0 and 1";
  let description = [{
    It rounds as `nf.round` does, but not in the reference interpreter. Integers become floats, or
    integers of another width.
  }];
  let arguments = (ins NF_Tensor:$input);
  let results = (outs NF_Tensor:$result);
  let assemblyFormat = "$input attr-dict `:` qualified(type($input)) `->` qualified(type($result))";
  let hasVerifier = 1;
}
}

def NF_CompareOp : NF_ElementwiseOp<"compare", "Comparison",
    (ins NF_Predicate:$predicate, NF_Numbers:$lhs, NF_Numbers:$rhs), NF_Mask, [], "Compared"> {
  let assemblyFormat = "$predicate operands attr-dict `:` type(operands)";
}

//===----------------------------------------------------------------------===//
// Reductions and views
//===----------------------------------------------------------------------===//

// The axes are sorted and distinct.
class NF_AxesOp<string mnemonic, string text, list<Trait> traits = [], dag leading = (ins),
                string leadingFormat = "", dag trailing = (ins), string trailingFormat = "">
    : NF_Op<mnemonic, traits # [Pure, InferTypeOpAdaptor]> {
  let summary = text;
  let arguments = !con(leading, (ins NF_Floats:$input, DenseI64ArrayAttr:$axes), trailing);
  let results = (outs NF_Floats:$result);
  let assemblyFormat = leadingFormat # " $input `over` $axes " # trailingFormat #
                       " attr-dict `:` qualified(type($input))";
}

def NF_ReduceOp : NF_AxesOp<"reduce", "Sum, maximum or minimum; the axes are kept, with size 1",
                            [], (ins NF_ReduceKind:$kind), "$kind",
                            (ins OptionalAttr<NF_ReduceForm>:$form), "(`as` $form^)?"> {
  let description = [{
    `nf-plan-reductions` sets the form. One team sweeps a `row`; workers share out one that is
    `split`; and they go `down` the columns where the fastest axis in memory is kept. That pass also
    makes the kinds `mean` and `spread`, the sum of squared distances from the mean. Workers take
    the two in one pass. The `mean` of nothing is 0.
  }];
  let builders = [OpBuilder<(ins "ReduceKind":$kind, "::mlir::Value":$input,
                                 "::llvm::ArrayRef<int64_t>":$axes), [{
    build($_builder, $_state, kind, input, axes, ReduceFormAttr());
  }]>];
  let hasFolder = 1;
}

def NF_DotOp : NF_Op<"dot", [Pure]> {
  let summary = "`sum(lhs * rhs)` over `axes`, which are kept with size 1; any matrix product";
  let description = [{
    The operands have one rank and broadcast, but not along `axes`. They have one element type,
    which may be narrower than the result's, in which they are multiplied and summed.
    `x @ w` is `[M, K, 1]` against `[1, K, N]`, so batches, vectors and transposes need no cases,
    and each gradient is another `nf.dot`.

    `nf-chain-products` sets `tile`, which changes no value. The product then loops over
    `[..., M, N, W]`, and the tensor that it names is `[..., M, N, 1]` and is not to be stored.
  }];
  let arguments = (ins NF_Floats:$lhs, NF_Floats:$rhs, DenseI64ArrayAttr:$axes,
                       OptionalAttr<NF_Tile>:$tile);
  let results = (outs NF_Floats:$result);
  let builders = [OpBuilder<(ins "::mlir::Value":$lhs, "::mlir::Value":$rhs,
                                 "::llvm::ArrayRef<int64_t>":$axes, "::mlir::Type":$elementType,
                                 CArg<"std::optional<Tile>", "std::nullopt">:$tile)>];
  let assemblyFormat = [{
    $lhs `,` $rhs `over` $axes (`tile` $tile^)? attr-dict `:` functional-type(operands, results)
  }];
  let extraClassDeclaration = [{
    /// The shape that the operands broadcast to.
    Shape getDomain();
  }];
  let hasVerifier = 1;
}

class NF_ViewOp<string mnemonic, string text, dag attributes = (ins), string format = "">
    : NF_Op<mnemonic, [Pure, NF_View]> {
  let summary = text;
  let arguments = !con((ins NF_Tensor:$input), attributes);
  let results = (outs NF_Tensor:$result);
  let assemblyFormat = "$input " # format #
                       " attr-dict `:` qualified(type($input)) `->` qualified(type($result))";
  let hasFolder = 1;
  let hasVerifier = 1;
}

def NF_BroadcastOp : NF_ViewOp<"broadcast", "Repeats a scalar, or the axes of size 1">;
def NF_ReshapeOp : NF_ViewOp<"reshape", "The same elements in row-major order">;
def NF_TransposeOp : NF_ViewOp<"transpose", "Axis `i` of the result is axis `axes[i]`",
                               (ins DenseI64ArrayAttr:$axes), "$axes">;
def NF_SliceOp : NF_ViewOp<"slice", "Element `i` of each axis is element `start + i * step`",
    (ins NF_Sizes:$starts, DenseI64ArrayAttr:$steps), "`from` custom<Sizes>($starts) `by` $steps">;

def NF_InsertOp : NF_Op<"insert", [Pure, AllTypesMatch<["base", "result"]>]> {
  let summary = "`base`, with `input` laid over it at `starts`";
  let arguments = (ins NF_Tensor:$input, NF_Tensor:$base, NF_Sizes:$starts);
  let results = (outs NF_Tensor:$result);
  let assemblyFormat = [{
    $input `into` $base `at` custom<Sizes>($starts) attr-dict `:` qualified(type($input)) `,`
    qualified(type($base))
  }];
  let hasVerifier = 1;
}

class NF_IndexedOp<string mnemonic, string text> : NF_Op<mnemonic, [Pure]> {
  let summary = text;
  let arguments = (ins NF_Floats:$input, NF_Integers:$indices, I64Attr:$axis);
  let results = (outs NF_Floats:$result);
  let assemblyFormat = "$input `at` $indices `axis` $axis attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def NF_GatherOp : NF_IndexedOp<"gather", "The elements of `input` that `indices` pick along `axis`"> {
  let description = [{
    The indices have their own axes, which follow `axis` and along which the input has size 1. So
    `table[tokens]` is `[V, 1, 1, D]` at `[1, B, T, 1]`, and gives `[1, B, T, D]`. A negative index
    counts from the end, and one that is out of range picks NaN.
  }];
}

def NF_ScatterOp : NF_IndexedOp<"scatter", "Sums of `input` along `axis`, each over the places that hold one index"> {
  let description = [{
    The gradient of `nf.gather`: `[N, D]` at `[N, 1]` gives `[V, D]`. Terms are added in an order
    that only the indices decide. If any index is out of range, every sum is NaN.
  }];
}

//===----------------------------------------------------------------------===//
// Recurrence
//===----------------------------------------------------------------------===//

def NF_LoopOp : NF_Op<"loop", [RecursiveMemoryEffects, NF_Composite, SingleBlock,
                               AttrSizedOperandSegments]> {
  let summary = "Runs its body `length` times, in order, along the first axis of each sequence";
  let description = [{
    The body takes the states and then one element of each sequence, and may use any earlier value.
    It yields the new states and then its outputs. The results are the last states, and each output
    stacked along a new first axis. No gradient flows through a state.
  }];
  let arguments = (ins Variadic<NF_Floats>:$states, Variadic<NF_Tensor>:$sequences, NF_Size:$length);
  let results = (outs Variadic<NF_Tensor>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    custom<Size>($length) `carry` `(` $states `)` `along` `(` $sequences `)` attr-dict `:`
    functional-type(operands, results) $region
  }];
  let hasRegionVerifier = 1;
}

def NF_ScanOp : NF_Op<"scan", [Pure, IsolatedFromAbove, SingleBlock, AttrSizedOperandSegments]> {
  let summary = "One value that an elementwise recurrence carries along `axis`";
  let description = [{
    All operands broadcast to the result's shape with `length` on `axis`, where `initial` has size 1.
    The body takes one element of each operand, and yields the next value for each of `initial`. The
    result is number `carry` of those: `before` or `after` each step, or the `last`, with size 1 on
    `axis`. It has no gradient. Scans with the same operands and body run as one.
  }];
  let arguments = (ins Variadic<NF_Floats>:$initial, Variadic<NF_Tensor>:$inputs, I64Attr:$axis,
                       NF_Size:$length, I64Attr:$carry, NF_When:$when);
  let results = (outs NF_Floats:$result);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $when $carry `from` `(` $initial `)` `with` `(` $inputs `)` `axis` $axis `length`
    custom<Size>($length) attr-dict `:` functional-type(operands, results) $region
  }];
  let extraClassDeclaration = [{
    /// The shape that the operands broadcast to.
    Shape getDomain();
  }];
  let hasRegionVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Named operators, which nf-decompose writes out in primitives
//===----------------------------------------------------------------------===//

class NF_NormOp<string mnemonic, string text, dag operands, string format, list<Trait> traits = []>
    : NF_Op<mnemonic, traits # [Pure, NF_Composite, AllTypesMatch<["input", "result"]>]> {
  let summary = text;
  let description = [{
    Normalises over `axis` and all after it. The other operands broadcast to the input.
  }];
  let arguments = !con((ins NF_Floats:$input, NF_Floats:$eps), operands, (ins I64Attr:$axis));
  let results = (outs NF_Floats:$result);
  let assemblyFormat = "$input `eps` $eps " # format #
                       " `axis` $axis attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def NF_RmsNormOp : NF_NormOp<"rms_norm", "`x * rsqrt(mean(x * x) + eps) * weight`",
    (ins Optional<NF_Floats>:$weight, UnitAttr:$plus_one),
    "(`weight` $weight^)? (`plus_one` $plus_one^)?">;
def NF_LayerNormOp : NF_NormOp<"layer_norm", "`(x - mean(x)) * rsqrt(var(x) + eps) * gamma + beta`",
    (ins Optional<NF_Floats>:$gamma, Optional<NF_Floats>:$beta),
    "(`gamma` $gamma^)? (`beta` $beta^)?", [AttrSizedOperandSegments]>;

def NF_GroupNormOp : NF_Op<"group_norm", [Pure, NF_Composite, AttrSizedOperandSegments,
    AllTypesMatch<["input", "result"]>, AllTypesMatch<["mean", "rstd"]>]> {
  let summary = "Layer norm over each sample's groups of channels";
  let description = [{
    The input is `[N, C, ...]`, and `groups` divides `C`. The other operands broadcast to it.
    `mean` and `rstd` are `[N, groups]`, and no gradient flows through them.
  }];
  let arguments = (ins NF_Floats:$input, NF_Floats:$eps, Optional<NF_Floats>:$gamma,
                       Optional<NF_Floats>:$beta, I64Attr:$groups);
  let results = (outs NF_Floats:$result, NF_Floats:$mean, NF_Floats:$rstd);
  let assemblyFormat = [{
    $input `eps` $eps (`gamma` $gamma^)? (`beta` $beta^)? `groups` $groups attr-dict `:`
    functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

def NF_BatchNormOp : NF_Op<"batch_norm", [Pure, NF_Composite, AttrSizedOperandSegments,
    AllTypesMatch<["input", "result"]>,
    AllTypesMatch<["running_mean", "running_var", "new_mean", "new_var"]>]> {
  let summary = "Normalises each channel, by the batch's statistics or by the running ones";
  let description = [{
    The input is `[N, C, ...]`, and the running statistics are `[1, C, 1, ...]`. In training they
    move by `momentum` towards the batch's mean and unbiased variance, unless the batch is empty.
  }];
  let arguments = (ins NF_Floats:$input, NF_Floats:$running_mean, NF_Floats:$running_var,
                       NF_Floats:$momentum, NF_Floats:$eps, Optional<NF_Floats>:$gamma,
                       Optional<NF_Floats>:$beta, UnitAttr:$training);
  let results = (outs NF_Floats:$result, NF_Floats:$new_mean, NF_Floats:$new_var);
  let assemblyFormat = [{
    $input `running` $running_mean `,` $running_var `momentum` $momentum `eps` $eps
    (`gamma` $gamma^)? (`beta` $beta^)? (`training` $training^)? attr-dict `:`
    functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

def NF_StreamNormOp : NF_Op<"stream_norm", [Pure, NF_Composite, AttrSizedOperandSegments,
    AllTypesMatch<["input", "result", "sample", "normalised", "scale"]>,
    AllTypesMatch<["running_mean", "running_var", "new_mean", "new_var"]>,
    AllTypesMatch<["seen", "new_seen"]>]> {
  let summary = "Normalises samples one after another, by statistics that each of them moves";
  let description = [{
    The samples lie along the input's first axis, and the running statistics have its other axes.
    `seen` has those too, or none. `window` has rank 0, and `gamma` and `beta` broadcast to the input.
    The page on the language defines each step. Only `result` passes a gradient.
  }];
  let arguments = (ins NF_Floats:$input, NF_Floats:$running_mean, NF_Floats:$running_var,
                       NF_Floats:$seen, NF_Floats:$window, Optional<NF_Floats>:$gamma,
                       Optional<NF_Floats>:$beta, UnitAttr:$frozen);
  let results = (outs NF_Floats:$result, NF_Floats:$sample, NF_Floats:$normalised, NF_Floats:$scale,
                      NF_Floats:$new_mean, NF_Floats:$new_var, NF_Floats:$new_seen);
  let assemblyFormat = [{
    $input `running` $running_mean `,` $running_var `seen` $seen `window` $window (`gamma` $gamma^)?
    (`beta` $beta^)? (`frozen` $frozen^)? attr-dict `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

def NF_MeanOp : NF_AxesOp<"mean", "Mean; the axes are kept", [NF_Composite]>;
def NF_VarOp : NF_AxesOp<"var", "Biased variance; the axes are kept", [NF_Composite]>;
def NF_SoftmaxOp : NF_AxesOp<"softmax", "`exp(x) / sum(exp(x))`", [NF_Composite]>;
def NF_LogSoftmaxOp : NF_AxesOp<"log_softmax", "`x - log(sum(exp(x)))`", [NF_Composite]>;

def NF_ReluOp : NF_UnaryOp<"relu", "`x` where positive or NaN, else 0", [NF_Composite]>;
def NF_LeakyReluOp : NF_BinaryOp<"leaky_relu", "`lhs` where positive, else `lhs * rhs`", [NF_Composite]>;
def NF_SiluOp : NF_UnaryOp<"silu", "`x * sigmoid(x)`", [NF_Composite]>;
def NF_GeluOp : NF_UnaryOp<"gelu", "`x * (1 + erf(x / sqrt(2))) / 2`", [NF_Composite]>;
def NF_GeluTanhOp : NF_UnaryOp<"gelu_tanh", "The tanh approximation of GELU", [NF_Composite]>;
def NF_ClipOp : NF_ElementwiseOp<"clip", "`minimum(maximum(input, low), high)`",
    (ins NF_Floats:$input, NF_Floats:$low, NF_Floats:$high), NF_Floats, [NF_Composite]> {
  let description = [{ At a bound, the input gets no gradient. }];
}

def NF_DropoutOp : NF_Op<"dropout", [Pure, NF_Composite, AllTypesMatch<["input", "result"]>]> {
  let summary = "`input` times `1 / (1 - p)` where an `nf.random_mask` holds, and times 0 elsewhere";
  let description = [{
    `p` has rank 0. At 1 every factor is 0, and outside `[0, 1]` every factor is NaN.
  }];
  let arguments = (ins NF_Floats:$input, NF_Floats:$p, NF_Integer:$seed);
  let results = (outs NF_Floats:$result);
  let assemblyFormat = [{
    $input `,` $p `seed` $seed attr-dict `:` qualified(type($input)) `,` qualified(type($p))
  }];
  let hasVerifier = 1;
}

def NF_AttentionOp : NF_Op<"attention", [Pure, NF_Composite]> {
  let summary = "`softmax(q @ kᵀ * scale + mask) @ v`";
  let description = [{
    `q` is `[B, H, T, E]`, `k` is `[B, G, S, E]` and `v` is `[B, G, S, W]`, where `G` divides `H`.
    They have one element type, to which the weights are rounded too. `scale` has rank 0. The mask
    broadcasts to `[B, H, T, S]`, and either is added or says which keys are visible. `causal` aligns
    the last query with the last key. A query that sees no key gives zeros.
  }];
  let arguments = (ins NF_Floats:$q, NF_Floats:$k, NF_Floats:$v, NF_Floats:$scale,
                       Optional<NF_Tensor>:$mask, UnitAttr:$causal);
  let results = (outs NF_Floats:$result);
  let assemblyFormat = [{
    $q `,` $k `,` $v `scale` $scale (`mask` $mask^)? (`causal` $causal^)? attr-dict `:`
    functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

def NF_ConcatOp : NF_Op<"concat", [Pure, NF_Composite]> {
  let summary = "The inputs, one after another along an axis";
  let arguments = (ins Variadic<NF_Tensor>:$inputs, I64Attr:$axis);
  let results = (outs NF_Tensor:$result);
  let assemblyFormat = "$inputs `axis` $axis attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Gradients, the tape, and fusion
//===----------------------------------------------------------------------===//

def NF_CustomGradientOp : NF_Op<"custom_gradient", [RecursiveMemoryEffects, SingleBlock,
    AttrSizedOperandSegments, AllTypesMatch<["values", "results"]>]> {
  let summary = "`values`, with a gradient that the user wrote";
  let description = [{
    No gradient flows into `values`. The region takes a cotangent for each, and yields the gradient
    of each of `inputs`. It may use any earlier value. `nf-differentiate` removes this op.
  }];
  let arguments = (ins Variadic<NF_Floats>:$values, Variadic<NF_Floats>:$inputs);
  let results = (outs Variadic<NF_Floats>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    `(` $values `)` `of` `(` $inputs `)` attr-dict `:` functional-type(operands, results) $region
  }];
  let hasRegionVerifier = 1;
}

def NF_TieOp : NF_Op<"tie", [Pure, AllTypesMatch<["input", "result"]>]> {
  let summary = "`input`, which counts as computed from `others` too";
  let description = [{
    A gradient that the user wrote need not be linear. While any of its cotangents arrives, the
    absent ones must be real zeros. `nf-specialize-backward` removes this op.
  }];
  let arguments = (ins NF_Floats:$input, Variadic<NF_Floats>:$others);
  let results = (outs NF_Floats:$result);
  let assemblyFormat = "$input `to` $others attr-dict `:` functional-type(operands, results)";
}

def NF_TapeWishOp : NF_ElementwiseOp<"tape.wish", "Its input, which the user wants on the tape or off it",
                                     (ins NF_Tensor:$input, StrAttr:$label, UnitAttr:$pinned), NF_Tensor> {
  let description = [{ `nf-plan-tape` removes this op. }];
  let assemblyFormat = "$input `as` $label (`pinned` $pinned^)? attr-dict `:` type(operands)";
}

def NF_Saved : TypeDef<NF_Dialect, "Saved"> {
  let mnemonic = "saved";
  let summary = "tensor on the tape";
  let parameters = (ins "::nf::TensorType":$tensor);
  let assemblyFormat = "`<` qualified($tensor) `>`";
}

def NF_TapeSaveOp : NF_Op<"tape.save", [Pure, TypesMatchWith<"the entry holds the input", "input",
    "entry", "::nf::SavedType::get($_ctxt, ::llvm::cast<::nf::TensorType>($_self))">]> {
  let summary = "Keeps a forward value for the backward pass";
  let arguments = (ins NF_Tensor:$input);
  let results = (outs NF_Saved:$entry);
  let assemblyFormat = "$input attr-dict `:` qualified(type($input))";
}

def NF_TapeLoadOp : NF_Op<"tape.load", [Pure, TypesMatchWith<"the result is what was saved",
    "entry", "result", "::llvm::cast<::nf::SavedType>($_self).getTensor()">]> {
  let summary = "Reads a kept value in the backward pass";
  let arguments = (ins NF_Saved:$entry);
  let results = (outs NF_Tensor:$result);
  let assemblyFormat = "$entry attr-dict `:` qualified(type($entry))";
}

def NF_FusedOp : NF_Op<"fused", [Pure, IsolatedFromAbove, SingleBlock]> {
  let summary = "Ops that run as one loop nest";
  let description = [{
    Only the inputs and results are in memory. The nest loops over `space`. Its `columns`, which
    index `space`, run along a row, and its other axes count the rows. Regions with the same
    `launch` are independent and share a kernel.

    `batch` lists, slowest first, the row axes that some reduction across rows keeps. `segments`
    lists the columns that some reduction along the row keeps. With `split`, workers share each row,
    and `batch` lists all row axes.

    With scans, `steps` is the axis that they run along, or -1 if they take a single step. All other
    axes are then columns, and any `nf.reduce` is a sum over the steps, which is finished here.

    Each `nf.reduce` and each yielded op has `nf.loops`: for each axis, of the input for a
    reduction, the axis of `space` that it runs along, or -1 where its size is 1.

    A yielded `nf.reduce` that is split or crosses rows is left as partial results. A region that
    takes it as an input finishes it on reading.
  }];
  let arguments = (ins Variadic<NF_Tensor>:$inputs, NF_Sizes:$space, DenseI64ArrayAttr:$columns,
                       DefaultValuedAttr<DenseI64ArrayAttr, "{}">:$batch,
                       DefaultValuedAttr<DenseI64ArrayAttr, "{}">:$segments, UnitAttr:$split,
                       OptionalAttr<I64Attr>:$steps, I64Attr:$launch);
  let results = (outs Variadic<NF_Tensor>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    `launch` $launch `over` custom<Sizes>($space) `columns` $columns (`batch` $batch^)?
    (`segments` $segments^)? (`split` $split^)? (`steps` $steps^)? `(` $inputs `)` attr-dict `:`
    functional-type($inputs, $results) $region
  }];
  let hasRegionVerifier = 1;
}

def NF_FusedMatmulOp : NF_Op<"fused_matmul", [Pure, IsolatedFromAbove, AttrSizedOperandSegments]> {
  let summary = "A matrix product with a prologue for each operand, and an epilogue";
  let description = [{
    The product loops over `space`. It sums along the axes `depth`. The left operand alone moves
    along `rows`, the right one alone along `columns`, and any other axis is a batch.

    `lhs` yields the left operand and `rhs` yields `sums` right operands, each of which gives one
    sum. After those, a prologue may yield what it has reduced along the depth, such as a bias's
    gradient. The epilogue takes the sums and then its inputs, and has no reduction. The results are
    what the three regions yield, in order, the operands aside. Ops have `nf.loops` as in `nf.fused`.
  }];
  let arguments = (ins Variadic<NF_Tensor>:$lhs_inputs, Variadic<NF_Tensor>:$rhs_inputs,
                       Variadic<NF_Tensor>:$epilogue_inputs, NF_Sizes:$space,
                       DenseI64ArrayAttr:$rows, DenseI64ArrayAttr:$columns, DenseI64ArrayAttr:$depth,
                       I64Attr:$sums, I64Attr:$launch);
  let results = (outs Variadic<NF_Tensor>:$results);
  let regions = (region SizedRegion<1>:$lhs, SizedRegion<1>:$rhs, SizedRegion<1>:$epilogue);
  let assemblyFormat = [{
    `launch` $launch `over` custom<Sizes>($space) `rows` $rows `columns` $columns `depth` $depth
    `sums` $sums `(` $lhs_inputs `)` `(` $rhs_inputs `)` `(` $epilogue_inputs `)` attr-dict `:`
    functional-type(operands, results) `lhs` $lhs `rhs` $rhs `epilogue` $epilogue
  }];
  let hasRegionVerifier = 1;
}

def NF_FusedChainOp : NF_Op<"fused_chain", [Pure, IsolatedFromAbove, SingleBlock]> {
  let summary = "Products whose results feed other products, a tile at a time";
  let description = [{
    Each `nf.dot` in the region has a `tile`, and its other operands are views of the inputs. Any
    `nf.reduce` is the maximum or the sum of a softmax along `N`. With a `diagonal`, only the
    elements of that `nf.triangle` count. Each yielded op has `nf.loops`, as in `nf.fused`, for the
    loops of the products.
  }];
  let arguments = (ins Variadic<NF_Tensor>:$inputs, OptionalAttr<NF_Size>:$diagonal,
                       DefaultValuedAttr<I64Attr, "0">:$launch);
  let results = (outs Variadic<NF_Tensor>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    (`launch` $launch^)? (`diagonal` custom<Size>($diagonal)^)? `(` $inputs `)` attr-dict `:`
    functional-type($inputs, $results) $region
  }];
  let hasRegionVerifier = 1;
}

def NF_YieldOp : NF_Op<"yield", [Pure, Terminator,
    ParentOneOf<["FusedOp", "FusedMatmulOp", "FusedChainOp", "CustomGradientOp", "LoopOp", "ScanOp"]>]> {
  let summary = "The results of a region";
  let arguments = (ins Variadic<NF_Tensor>:$values);
  let assemblyFormat = "$values attr-dict `:` type($values)";
}

#endif
