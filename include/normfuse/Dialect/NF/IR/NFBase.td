#ifndef NORMFUSE_NF_BASE
#define NORMFUSE_NF_BASE

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"

def NF_Dialect : Dialect {
  let name = "nf";
  let cppNamespace = "::nf";
  let summary = "Tensor formulas with symbolic sizes";
  let description = [{
    The `nf` dialect holds a formula from import to fusion. Every value is a tensor, and a scalar
    has rank 0. Sizes are symbolic integers, so that two sizes match only if they provably agree.

    Arithmetic has one element type in a function, the compute type. `nf.convert` stands between it
    and the types in memory.

    A formula is a `func.func`. Its arguments and results have these attributes:

    | Attribute | Meaning |
    |---|---|
    | `nf.role` | `"parameter"`, `"result"`, `"update"`, `"tape"`, `"cotangent"` or `"gradient"` |
    | `nf.index` | which parameter, result or tape entry |
    | `nf.label` | its name in the source |
    | `nf.strides` | strides in elements; row-major if absent |
    | `nf.offset` | where a result starts, when several with one role and index are parts of one tensor |
    | `nf.order` | a parameter's axes from slowest to fastest; row-major if absent |
    | `nf.scalar` | marks a run-time `float`, of type `!nf.tensor<[], f64>`, or a run-time integer |
    | `nf.probability` | on a run-time `float`, the place in the source that needs it in `[0, 1]` |
    | `nf.state` | marks a `State` parameter, which has no gradient and may have changed by the backward pass |
    | `nf.position` | marks an `Index` parameter, whose value is the size that has its name |
    | `nf.appended` | on a `Cache` parameter, the axis of the rows that this call appends, and where they begin and end |
    | `nf.timing` | on a result with `nf.into`: `"first"` if every read of that argument sees it, or `"last"` if none does |
    | `nf.bits` | marks a mask on the tape that takes one bit an element; its strides count bits |
    | `nf.into` | on a gradient or an update, the argument whose memory it overwrites |

    An update is the new value of a `State`, and has that parameter's index. Updates follow the
    results. The function has `nf.tuple` if the source returns a tuple. An op's location is a line and
    column, inside a name location if the source gives its value a name.
  }];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
  let hasConstantMaterializer = 1;
}

def NF_SizeAttr : AttrDef<NF_Dialect, "Size"> {
  let mnemonic = "size";
  let summary = "A symbolic integer, such as `2 * D`";
  let parameters = (ins AttrParameter<"::nf::Size", "", "const ::nf::Size &">:$value);
  let hasCustomAssemblyFormat = 1;
}

def NF_SizesParameter
    : AttrOrTypeParameter<"::llvm::ArrayRef<::nf::Size>", "symbolic integers">;

def NF_SizesAttr : AttrDef<NF_Dialect, "Sizes"> {
  let mnemonic = "sizes";
  let summary = "A list of symbolic integers, such as `[N, 2 * D]`";
  let parameters = (ins NF_SizesParameter:$value);
  let genStorageClass = 0;
  let hasCustomAssemblyFormat = 1;
}

// As op arguments, both read and build as plain sizes.
def NF_Size : Attr<CPred<"::llvm::isa<::nf::SizeAttr>($_self)">, "symbolic integer"> {
  let storageType = "::nf::SizeAttr";
  let returnType = "::nf::Size";
  let constBuilderCall = "::nf::SizeAttr::get($_builder.getContext(), $0)";
}
def NF_Sizes : Attr<CPred<"::llvm::isa<::nf::SizesAttr>($_self)">, "symbolic integers"> {
  let storageType = "::nf::SizesAttr";
  let returnType = "::llvm::ArrayRef<::nf::Size>";
  let constBuilderCall = "::nf::SizesAttr::get($_builder.getContext(), $0)";
}

def NF_ReduceKind : I32EnumAttr<"ReduceKind", "how values are combined", [
    I32EnumAttrCase<"Sum", 0, "sum">,
    I32EnumAttrCase<"Max", 1, "max">,
    I32EnumAttrCase<"Min", 2, "min">,
    I32EnumAttrCase<"Spread", 3, "spread">,
    I32EnumAttrCase<"Mean", 4, "mean">]> {
  let cppNamespace = "::nf";
}

def NF_ReduceForm : I32EnumAttr<"ReduceForm", "how a reduction meets memory", [
    I32EnumAttrCase<"Row", 0, "row">,
    I32EnumAttrCase<"Split", 1, "split">,
    I32EnumAttrCase<"Down", 2, "down">]> {
  let cppNamespace = "::nf";
}

def NF_Tile : I32EnumAttr<"Tile", "which tensor of a product exists only a tile at a time", [
    I32EnumAttrCase<"Lhs", 0, "lhs">,
    I32EnumAttrCase<"Rhs", 1, "rhs">,
    I32EnumAttrCase<"Result", 2, "result">]> {
  let cppNamespace = "::nf";
}

def NF_When : I32EnumAttr<"When", "at which point of a scan a carried value is taken", [
    I32EnumAttrCase<"Before", 0, "before">,
    I32EnumAttrCase<"After", 1, "after">,
    I32EnumAttrCase<"Last", 2, "last">]> {
  let cppNamespace = "::nf";
}

def NF_Predicate : I32EnumAttr<"Predicate", "a comparison; only `ne` is true of NaN", [
    I32EnumAttrCase<"EQ", 0, "eq">, I32EnumAttrCase<"NE", 1, "ne">,
    I32EnumAttrCase<"LT", 2, "lt">, I32EnumAttrCase<"LE", 3, "le">,
    I32EnumAttrCase<"GT", 4, "gt">, I32EnumAttrCase<"GE", 5, "ge">]> {
  let cppNamespace = "::nf";
}

#endif
