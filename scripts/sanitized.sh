# What scripts/sanitize and scripts/fuzz share. Source it from the project's root.

# LLVM's own libraries are not instrumented, so its allocators' marks on memory would be half kept.
export ASAN_OPTIONS="allow_user_poisoning=0 allocator_may_return_null=1 detect_odr_violation=0"
export UBSAN_OPTIONS=print_stacktrace=1

build_with_address() {
  NORMFUSE_BUILD_DIR=build/address \
    CMAKE_ARGS="-DNORMFUSE_SANITIZE=address,undefined -DNORMFUSE_STATIC_LLVM=OFF" scripts/build "$@"
}
