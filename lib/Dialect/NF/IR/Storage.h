// MLIR never destroys what it copies into its arena, and a Size owns memory. So these own theirs.
#pragma once

#include "normfuse/Dialect/NF/IR/NFOps.h"

namespace nf::detail {

struct SizesAttrStorage : mlir::AttributeStorage {
  using KeyTy = std::tuple<llvm::ArrayRef<Size>>;

  explicit SizesAttrStorage(llvm::ArrayRef<Size> sizes) : value(sizes.vec()) {}
  static SizesAttrStorage *construct(mlir::AttributeStorageAllocator &allocator, const KeyTy &key) {
    return new (allocator.allocate<SizesAttrStorage>()) SizesAttrStorage(std::get<0>(key));
  }

  KeyTy getAsKey() const { return {value}; }
  bool operator==(const KeyTy &key) const { return getAsKey() == key; }
  static llvm::hash_code hashKey(const KeyTy &key) { return llvm::hash_value(std::get<0>(key)); }

  std::vector<Size> value;
};

struct TensorTypeStorage : mlir::TypeStorage {
  using KeyTy = std::tuple<llvm::ArrayRef<Size>, mlir::Type>;

  explicit TensorTypeStorage(const KeyTy &key)
      : shape(std::get<0>(key).vec()), elementType(std::get<1>(key)) {}
  static TensorTypeStorage *construct(mlir::TypeStorageAllocator &allocator, const KeyTy &key) {
    return new (allocator.allocate<TensorTypeStorage>()) TensorTypeStorage(key);
  }

  KeyTy getAsKey() const { return {shape, elementType}; }
  bool operator==(const KeyTy &key) const { return getAsKey() == key; }
  static llvm::hash_code hashKey(const KeyTy &key) {
    return llvm::hash_combine(std::get<0>(key), std::get<1>(key));
  }

  std::vector<Size> shape;
  mlir::Type elementType;
};

} // namespace nf::detail
