// The compiler sees an example's values only through SizeFacts, which records what each answer
// rests on. So those values are no part of a key. The record is the entry's label, and the entry
// serves every example that would have got the same answers, as a program in memory does.
#include "CachedSource.h"

#include "Digest.h"
#include "Encoding.h"
#include "Identity.h"

#include "normfuse/Compiler/Module.h"

#include <atomic>
#include <chrono>

namespace nf {
namespace {

using cache::decode;
using cache::encode;

std::atomic<uint64_t> compilations, hits, writes;
std::atomic<double> compileSeconds;

std::string keyOf(const std::string &kind, const auto &...parts) {
  return encode(cache::compilerIdentity(), cache::floatMode(), kind, parts...);
}

/// What a key needs of an example. A question leaves no record if it has no answer: if it names a
/// symbol that is missing, or divides by a size of 0.
SymbolValues outlineOf(SymbolValues example) {
  const std::string address = *addressSymbol("").asSymbol();
  for (auto &[name, value] : example)
    value = value != 0 || name.ends_with(address) ? 1 : 0;
  return example;
}

template <typename T>
std::optional<T> load(const cache::Store &store, const std::string &key,
                      const SymbolValues &example) {
  const std::optional<std::string> contents = store.find(key, [&](std::string_view label) {
    SymbolValues fixedSizes;
    std::vector<Condition> guards;
    return decode(label, fixedSizes, guards) && std::ranges::includes(example, fixedSizes) &&
           llvm::all_of(guards, [&](const Condition &guard) { return guard.holds(example); });
  });
  T value;
  return contents && decode(*contents, value) ? std::optional(std::move(value)) : std::nullopt;
}

template <typename T>
bool save(const cache::Store &store, const std::string &key, const T &value,
          const std::vector<Condition> &guards) {
  // Sizes are stored as text and simplified when read. What would come back changed is left out.
  const std::string contents = encode(value);
  T copy;
  return decode(contents, copy) && encode(copy) == contents &&
         store.add(key, encode(value.fixedSizes, guards), contents);
}

Result<Program> compileAndCount(const Source &source, const Request &request) {
  auto start = std::chrono::steady_clock::now();
  NF_ASSIGN(program, compile(source, request));
  compileSeconds += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  ++compilations;
  return std::move(program);
}

} // namespace

Stats stats() { return {compilations, compileSeconds}; }

CacheStats cacheStats() { return {hits, writes}; }

Result<CachedSource> CachedSource::parse(std::string text, std::string fileName, int firstLine) {
  const CacheOptions options = cacheOptions();
  cache::Store store(options.holdsPrograms ? options : CacheOptions());
  TunedSchedules tuned(cache::Store(options), text);
  // Checks and remarks name their place in the source.
  std::string digest =
      store.isOn() ? cache::digestOf(keyOf("source", text, fileName, firstLine)) : "";
  NF_ASSIGN(source, Source::parse(std::move(text), std::move(fileName), firstLine));
  return CachedSource(std::move(source), std::move(store), std::move(digest), std::move(tuned));
}

Result<Interface> CachedSource::describe(const Signature &signature,
                                         const SymbolValues &example) const {
  if (!store_.isOn())
    return nf::describe(source_, signature, example);
  const std::string key = keyOf("interface", digest_, signature, outlineOf(example));
  if (std::optional<Interface> found = load<Interface>(store_, key, example))
    return std::move(*found);
  NF_ASSIGN(interface, nf::describe(source_, signature, example));
  save(store_, key, interface, {});
  return std::move(interface);
}

Result<Program> CachedSource::compile(const Request &request) const {
  if (!store_.isOn())
    return compileAndCount(source_, request);
  SymbolValues example = request.fixedSizes;
  example.insert(request.example.begin(), request.example.end());
  Request outline = request;
  outline.example = outlineOf(example);
  const bool isForThisProcessor =
      request.target.target == Target::CPU && request.target.cpu.empty();
  const std::string key =
      keyOf("program", digest_, outline, isForThisProcessor ? cache::processorIdentity() : "");
  if (std::optional<Program> found = load<Program>(store_, key, example)) {
    ++hits;
    return std::move(*found);
  }
  NF_ASSIGN(program, compileAndCount(source_, request));
  if (save(store_, key, program, program.guards))
    ++writes;
  return std::move(program);
}

} // namespace nf
