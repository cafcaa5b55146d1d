#include "Run.h"

#include "Text.h"

#include "normfuse/Layers/Checkpoint.h"

#include <algorithm>
#include <filesystem>

namespace characters {
namespace {

constexpr std::array<std::pair<const char *, int64_t Shape::*>, 4> kSizes = {
    {{"layers", &Shape::layers},
     {"width", &Shape::width},
     {"heads", &Shape::heads},
     {"context", &Shape::context}}};

/// What must be known before the model can be made.
struct Header {
  Shape shape;
  std::u32string alphabet;
  int64_t step = 0;
};

nf::Result<Header> readHeader(const nf::io::Safetensors &file, const Options &options) {
  auto damaged = [&](const std::string &name) {
    return nf::Status(nf::StatusCode::InvalidFile,
                      options.checkpoint + ": its " + name + " is not one that this program saves");
  };
  auto number = [&](const std::string &name, int64_t least) -> nf::Result<int64_t> {
    NF_ASSIGN(stored, file.tensor("run." + name));
    const auto *value = static_cast<const int64_t *>(stored.view.data);
    if (stored.view.str() != "i64" || *value < least)
      return damaged("run." + name);
    return *value;
  };
  Header header;
  for (const auto &[name, size] : kSizes) {
    NF_ASSIGN(value, number(name, 1));
    if (value > 65536)
      return damaged(name);
    if (const std::string flag = std::string("--") + name;
        options.given.contains(flag) && options.shape.*size != value)
      return nf::invalidArgument(options.checkpoint + " has a model with " + flag + " " +
                                 std::to_string(value) + "; leave that option out");
    header.shape.*size = value;
  }
  NF_ASSIGN(step, number("step", 0));
  header.step = step;
  NF_ASSIGN(letters, file.tensor("run.alphabet"));
  if (letters.view.dtype != nf::DType::I32 || letters.view.rank != 1)
    return damaged("run.alphabet");
  header.alphabet.assign(static_cast<const char32_t *>(letters.view.data), letters.view.sizes[0]);
  return header;
}

std::vector<nf::io::NamedView> trainedTensors(const Run &run) {
  std::vector<nf::io::NamedView> tensors = run.optimizer.state();
  for (const nf::Optimizer::Weight &weight : run.model.weights())
    tensors.push_back({weight.name, weight.tensor});
  return tensors;
}

nf::Result<Run> create(const Header &header, const Options &options) {
  if (header.shape.width % header.shape.heads != 0)
    return nf::invalidArgument("--width must be a multiple of --heads");
  NF_ASSIGN(device, nf::Device::parse(options.device));
  NF_ASSIGN(model, Model::create(header.shape, std::ssize(header.alphabet), device, options.seed));
  NF_ASSIGN(optimizer, nf::Optimizer::create(nf::AdamW{.lr = options.lr}, model.weights(), device));
  return Run{header.alphabet, std::move(model), std::move(optimizer), header.step};
}

} // namespace

nf::Result<Run> Run::open(const Options &options, std::u32string_view text) {
  if (std::error_code ignored; !std::filesystem::exists(options.checkpoint, ignored))
    return create({options.shape, alphabetOf(text)}, options);
  NF_ASSIGN(file, nf::io::Safetensors::open(options.checkpoint));
  NF_ASSIGN(header, readHeader(file, options));
  NF_ASSIGN(run, create(header, options));
  NF_TRY(nf::loadCheckpoint(file, trainedTensors(run), run.model.device()));
  return std::move(run);
}

nf::Status Run::save(const std::string &path) const {
  auto number = [](const int64_t &value) {
    return nf::TensorView(&value, nf::DType::I64, std::span<const int64_t>());
  };
  std::vector<nf::io::NamedView> onHost = {
      {"run.step", number(step)},
      {"run.alphabet", {alphabet.data(), nf::DType::I32, {std::ssize(alphabet)}}}};
  for (const auto &[name, size] : kSizes)
    onHost.push_back({std::string("run.") + name, number(model.shape().*size)});
  return nf::saveCheckpoint(path, trainedTensors(*this), model.device(), onHost);
}

} // namespace characters
