// A program written by hand, with a tensor map and a fallback. Each kernel adds `x` to the result.
#pragma once

#include "Fixture.h"

namespace nf::test {

/// A block takes a row of 64. `wrong` reads its tile backwards, and `faulty` leaves its tensor.
inline std::string rowAdderCode() {
  auto kernel = [](const std::string &name, const std::string &source, const std::string &fetch) {
    return ".visible .entry " + name + "(.param .u64 y, " + source + R"() {
      .reg .b32 %t, %row, %i, %at; .reg .b64 %y, %x; .reg .f32 %a, %b; .reg .pred %p;
      .shared .align 128 .b8 tile[256]; .shared .align 8 .b64 full;
      mov.u32 %t, %tid.x; mov.u32 %row, %ctaid.x; mad.lo.u32 %i, %row, 64, %t;
      ld.param.u64 %y, [y]; mad.wide.u32 %y, %i, 4, %y;)" +
           fetch + "ld.global.f32 %b, [%y]; add.f32 %a, %a, %b; st.global.f32 [%y], %a; }\n";
  };
  std::string map = ".param .align 64 .b8 x[128]", fetchTile = R"(
      setp.eq.u32 %p, %t, 0; mov.u64 %x, x; cvta.param.u64 %x, %x; mov.u32 %at, tile;
      @%p mbarrier.init.shared.b64 [full], 1; fence.proxy.async; bar.sync 0;
      @%p mbarrier.arrive.expect_tx.shared.b64 _, [full], 256;
      @%p cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes
          [tile], [%x, {0, %row, 0}], [full];
      WAIT: mbarrier.try_wait.parity.shared.b64 %p, [full], 0; @!%p bra WAIT;)";
  std::string readTile = "mad.lo.u32 %at, %t, 4, %at; ld.shared.f32 %a, [%at];";
  return ".version 8.0\n.target sm_90a\n.address_size 64\n" +
         kernel("mapped", map, fetchTile + readTile) +
         kernel("wrong", map, fetchTile + "xor.b32 %t, %t, 63;" + readTile) +
         kernel("faulty", map, "ld.global.f32 %a, [%y+4];") +
         kernel("blind", map, "mov.f32 %a, 1.0;") +
         kernel("plain", ".param .u64 x",
                "ld.param.u64 %x, [x]; mad.wide.u32 %x, %i, 4, %x; ld.global.f32 %a, [%x];");
}

/// The fixture's `rms`, with one launch of `kernel` for its code, and `plain` as the fallback.
struct RowAdder {
  explicit RowAdder(const std::string &kernel) {
    std::erase_if(variants(), [](const Variant &variant) {
      return variant.program.target != Target::SM90A ||
             std::ranges::count(variant.program.operands, true, &Operand::isWritten) != 1 ||
             variant.isBackward;
    });
    variants().resize(1);
    Program &program = variants()[0].program;
    auto last = static_cast<int>(program.operands.size()) - 1;
    KernelArgument x{KernelArgument::Kind::Operand, 0}, y{KernelArgument::Kind::Operand, last};
    Size rows = program.operands[0].sizes[0];
    program.code = rowAdderCode();
    program.launches = {{
        .kernel = kernel,
        .arguments = {y, {KernelArgument::Kind::TensorMap, 0}},
        .tasks = rows,
        .threads = 64,
        .tensorMaps = {{x, 0, DType::F32, {64, rows, 1}, {256, 3}, {64, 1, 1}}},
        .fallback = {{.kernel = "plain", .arguments = {y, x}, .tasks = rows, .threads = 64}},
        .writes = {{y, 0, rows * 64, DType::F32}},
    }};
  }

  std::vector<Variant> &variants() { return bundle.entries[0].variants; }
  Launch &launch() { return variants()[0].program.launches[0]; }
  Result<Bundle> reread() const { return Bundle::deserialize(bundle.serialize()); }
  Kernel kernelOn(const Device &device) const { return must(must(reread()).kernel("rms", device)); }

  Bundle bundle = must(Bundle::load(kFixture));
};

/// The tensors of a call in a card's memory. The result begins as `dy`.
struct RowAddition {
  RowAddition(const Device &device, const Rms &rms)
      : rms(rms), device(device), x(must(Tensor::upload(device, rms.matrix(rms.x)))),
        w(must(Tensor::upload(device, rms.vector(rms.w)))),
        y(must(Tensor::upload(device, rms.matrix(rms.dy)))) {}

  Status run(const Kernel &kernel, Stream stream = nullptr) const {
    return kernel.call({x, w}, {y}, stream);
  }
  Floats result(Stream stream = nullptr) const {
    Tensor host = must(Tensor::download(device, y, stream));
    const auto *data = static_cast<const float *>(host.data);
    return {data, data + host.elementCount()};
  }
  void expectAdded(int times, Stream stream = nullptr) const {
    Floats expected = rms.dy;
    for (size_t i = 0; i < expected.size(); ++i)
      expected[i] += static_cast<float>(times) * rms.x[i];
    EXPECT_THAT(result(stream), isNear(expected));
  }

  Rms rms;
  Device device;
  Tensor x, w, y;
};

} // namespace nf::test
