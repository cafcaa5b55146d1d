// The compiler's requests and answers as bytes, which only this very build reads.
#pragma once

#include "../../Runtime/Records.h"

#include "normfuse/Compiler/Pipeline.h"

namespace nf::records {

// These bind every member, so that a new one cannot be left out of a key or an entry.
void fields(auto &io, Is<TapeOptions> auto &v) {
  auto &[pinned, recomputed, budget] = v;
  io(pinned, recomputed, budget);
}
void fields(auto &io, Is<TargetOptions> auto &v) {
  auto &[target, cpu, schedule, precision, tape] = v;
  io(target, cpu, schedule, precision, tape);
}
void fields(auto &io, Is<BackwardRequest> auto &v) {
  auto &[cotangents, wanted, into] = v;
  io(cotangents, wanted, into);
}
void fields(auto &io, Is<Request> auto &v) {
  auto &[signature, differentiable, backward, fixedSizes, example, target, constants] = v;
  io(signature, differentiable, backward, fixedSizes, example, target, constants);
}
void fields(auto &io, Is<Interface> auto &v) {
  auto &[operands, checks, isDifferentiable, returnsTuple, shapingSizes, fixedSizes] = v;
  io(operands, checks, isDifferentiable, returnsTuple, shapingSizes, fixedSizes);
}

} // namespace nf::records

namespace nf::cache {

std::string encode(const auto &...values) {
  records::Writer writer(records::kWhole);
  writer(values...);
  return std::move(writer.bytes);
}

bool decode(std::string_view bytes, auto &...values) {
  records::Reader reader(bytes, records::kWhole);
  reader(values...);
  return reader.succeeded();
}

} // namespace nf::cache
